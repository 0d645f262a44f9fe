// The program that runs one embedding model. It ends when its input does.
import process from "node:process";
import { readLines, sendToParent, sentError } from "../../base/channel.ts";
import { loadEmbedder } from "../../embed/embedder.ts";
import { EmbeddingQueue, type EmbeddingRequest } from "../../embed/queue.ts";
import type { EmbedderSpec, FromEngine, ToEngine } from "./messages.ts";

const send = sendToParent<FromEngine>;
let queue: EmbeddingQueue;

function fail(error: unknown): never {
  send(sentError(error));
  Deno.exit(1);
}

async function load({ target, settings }: EmbedderSpec): Promise<void> {
  const embedder = await loadEmbedder(target, settings);
  // The first pass allocates, which no request should pay for.
  await embedder.encode([{ tokens: [0] }]);
  queue = new EmbeddingQueue(embedder, {
    report(events, waiting) {
      const prompt_tokens = events.reduce((sum, [, e]) => sum + ("tokens" in e ? e.tokens : 0), 0);
      const untimed = { steps: [], firstTokenMs: [], interTokenMs: [] };
      const report = { events, ...untimed, counts: { prompt_tokens }, running: 0, waiting };
      send({ report, cpuMs: 0 });
    },
    crash: fail,
  });
  const { contextTokens } = embedder;
  send({ ready: { contextTokens, gpuShare: 0, hasChatTemplate: false, pid: Deno.pid } });
}

// A terminal or a service manager signals the whole group, and the server needs time to drain.
for (const signal of ["SIGINT", "SIGTERM"] as const) process.on(signal, () => {});

await readLines(Deno.stdin.readable, (json) => {
  const message: ToEngine = JSON.parse(json);
  if ("submit" in message) queue.submit(message.submit, message.request as EmbeddingRequest);
  else if ("cancel" in message) queue.cancel(message.cancel);
  else if ("load" in message) load(message.load as EmbedderSpec).catch(fail);
});
Deno.exit(0);
