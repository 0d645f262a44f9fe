// The program that runs one model. A step may block its thread and native code may abort, and
// neither must reach the HTTP server. It ends when its input does.
import process from "node:process";
import { MessageChannel, receiveMessageOnPort, Worker } from "node:worker_threads";
import { fromParent, sendToParent, sentError } from "../../base/channel.ts";
import { loadDraft } from "../../variant/draft.ts";
import { loadVariant, withEngine } from "../../variant/target.ts";
import { COMPUTES_NAN, type EngineSettings, type LoadedModel } from "../../runtimes/engine.ts";
import { Sampler } from "../../generate/sampler.ts";
import { loadWithFallback } from "../../runtimes/gpu/fallback.ts";
import { ownCpuMs } from "../../host/load.ts";
import { decodeOnThisThread } from "../../runtimes/llama_cpp/decoder.ts";
import { garbageLimiter } from "../garbage.ts";
import { restWhenIdle } from "../idle.ts";
import { GRAMMAR_CACHE_BYTES } from "../limits.ts";
import { localHost } from "./host.ts";
import { longPromptEncoder } from "./long_prompts.ts";
import type { FromEngine, HostSpec, ToEngine } from "./messages.ts";

/** Each report wakes the server and its client, on cores that the engine is using. */
const STREAM_GAP_MS = 40;

let host: ReturnType<typeof localHost>;

const send = sendToParent<FromEngine>;

function fail(error: unknown): never {
  send(sentError(error));
  Deno.exit(1);
}

/** The first steps allocate, fault pages in and compile code, which no request should pay for. */
async function warm({ engine, tokenizer }: LoadedModel, name: string): Promise<void> {
  const samplers = [{ topK: 40 }, {}].map((controls) => new Sampler(controls, [], []));
  const prompt = tokenizer.encode("Warm up, 1 2 3").slice(0, engine.contextTokens - 1);
  for (const tokens of [prompt, [0]].filter(({ length }) => length)) {
    const [logits] = await engine.step([{ sequence: 0, tokens, logits: "last" }]);
    if (logits.some(Number.isNaN)) throw new Error(`${name} ${COMPUTES_NAN}`);
    for (let draws = 0; draws < 8; draws++) samplers[draws % 2].draw(logits, draws);
  }
  engine.truncate(0, 0);
}

function onCpu(settings: EngineSettings): EngineSettings {
  return { ...settings, gpu_layers: 0, engine: undefined };
}

async function load({ variant, settings, memoryLimited, ...options }: HostSpec): Promise<void> {
  decodeOnThisThread();
  const model = await loadWithFallback(
    () => loadVariant(variant, settings),
    async (cause, size) => {
      const own = await withEngine(variant, { ...onCpu(settings), ...size });
      send({ fallback: { cause: cause.message, engine: own.engine } });
      return await loadVariant(variant, own);
    },
  );
  const { contextTokens: context_tokens, cacheTokens: cache_tokens } = model.engine;
  // Another engine would set aside the model's whole context for each sequence at once.
  const sharesPool = options.draft &&
    (await withEngine(options.draft, { threads: 1 })).engine === "lathe";
  const sized = sharesPool ? { ...settings, context_tokens, cache_tokens } : settings;
  const draft = options.draft && await loadWithFallback(
    () => loadDraft(options.draft!, variant, model.engine.gpu ? sized : onCpu(sized)),
    (cause, size) => {
      send({ fallback: { cause: cause.message } });
      return loadDraft(options.draft!, variant, { ...onCpu(sized), ...size });
    },
  );
  await warm(model, variant.path);
  if (draft) await warm(draft, options.draft!.path);
  const usedMs = () =>
    ownCpuMs() + (model.engine.gpu?.cpuMs ?? 0) + (draft?.engine.gpu?.cpuMs ?? 0);
  let reportedMs = usedMs();
  const admission = memoryLimited
    ? { grammarCacheBytes: GRAMMAR_CACHE_BYTES }
    : { encodeAside: longPromptEncoder(variant) };
  const limitGarbage = memoryLimited ? garbageLimiter() : undefined;
  const worked = restWhenIdle((isLong) => host.rest(isLong));
  host = localHost(model, { ...options, draft, hear, ...admission, streamGapMs: STREAM_GAP_MS }, {
    report(report) {
      limitGarbage?.();
      worked(report.running + report.waiting > 0);
      const beforeMs = reportedMs;
      reportedMs = usedMs();
      send({ report, cpuMs: Math.max(0, reportedMs - beforeMs) });
    },
    crash: fail,
  });
  send({ ready: host.info });
}

// A terminal or a service manager signals the whole group, and the server needs time to drain.
for (const signal of ["SIGINT", "SIGTERM"] as const) process.on(signal, () => {});

const { port1: inbox, port2: port } = new MessageChannel();
new Worker(new URL("engine_inbox.ts", import.meta.url), {
  workerData: { port },
  transferList: [port],
}).on("message", hear);

function hear(): boolean {
  for (let heard = false;; heard = true) {
    const json = receiveMessageOnPort(inbox)?.message;
    if (!json) return heard;
    const message = fromParent<ToEngine>(json);
    if ("end" in message) Deno.exit(0);
    else if ("submit" in message) host.submit(message.submit, message.request);
    else if ("cancel" in message) host.cancel(message.cancel);
    else load(message.load as HostSpec).catch(fail);
  }
}
