// Speeds over HTTP, beside llama-server: at a long context, and at several counts of threads.
import { setTimeout as sleep } from "node:timers/promises";
import { note } from "../../../lib/base/progress.ts";
import { usableThreads } from "../../../lib/host/limits.ts";
import { median, sum } from "../../../lib/math/stats.ts";
import { rounded } from "../../../lib/measure/footprint.ts";
import { llamaTool, startLlamaServer } from "../shared/llama_tools.ts";
import { childrenOf, cpuMs } from "../shared/processes.ts";
import { startServer, streamed } from "../shared/serving_client.ts";
import { type Flags, promptsOf } from "./prompts.ts";

const OUTPUT_TOKENS = 24;
const SHORT_TOKENS = 128;
const PEER = "llama-server";
/** The threads of the last server spin for a while after its last step. */
const PAUSE_MS = 100;

function startLathe(path: string, threads: number, more: (string | number)[]) {
  const flags = ["--engine", "lathe", "--no-speculation"];
  return startServer([path, ...flags, "--threads", threads, ...more].map(String));
}

/** In tokens a second. */
async function speedsOf(url: string, prompt: number[], cache_prompt = false) {
  await sleep(PAUSE_MS);
  const sampling = { temperature: 0.8, top_k: 40, top_p: 1, min_p: 0, ignore_eos: true };
  const body = { ...sampling, prompt, cache_prompt, max_tokens: OUTPUT_TOKENS };
  const { tokens, firstTokenMs, totalMs } = await streamed(url, body);
  return {
    prompt: 1000 * prompt.length / firstTokenMs,
    decode: 1000 * (tokens - 1) / (totalMs - firstTokenMs),
  };
}

/** Each server reads the prompt once. Then they take turns to decode after it. */
export async function longRows(path: string, { promptTokens, cacheTypes, rounds }: Flags) {
  const threads = usableThreads();
  await using running = new AsyncDisposableStack();
  const field: { server: string; setting: string; url: string }[] = [];
  for (const type of cacheTypes) {
    const { url } = running.use(await startLathe(path, threads, ["--cache-type", type]));
    field.push({ server: "Lathe", setting: `${type} cache`, url });
  }
  const room = { slots: 1, contextTokens: promptTokens + 2 * OUTPUT_TOKENS };
  for (const flash_attention of llamaTool(PEER) ? [true, false] : []) {
    const { url } = running.use(await startLlamaServer(path, { threads, flash_attention }, room));
    field.push({ server: PEER, setting: `flash attention ${flash_attention ? "on" : "off"}`, url });
  }
  const prompts = await promptsOf(path);
  const [prompt, warming] = [prompts(promptTokens), prompts(8)];
  const sides = [];
  for (const { url, ...side } of field) {
    note(`Reading ${promptTokens} tokens on ${side.server}, ${side.setting}`);
    await speedsOf(url, warming);
    const speeds = await speedsOf(url, prompt, true);
    // A prompt that is used again is kept while the others read theirs.
    await streamed(url, { prompt, cache_prompt: true, max_tokens: 1 });
    note(`  ${speeds.prompt.toFixed(1)} tokens/s, and then ${speeds.decode.toFixed(2)}`);
    sides.push({ ...side, url, prompt: speeds.prompt, decodes: [] as number[] });
  }
  for (let round = 0; round < rounds; round++) {
    for (const { url, decodes } of sides) decodes.push((await speedsOf(url, prompt, true)).decode);
  }
  const peers = sides.filter(({ server }) => server === PEER);
  return sides.map(({ server, setting, prompt, decodes }) => ({
    server,
    setting,
    prompt_tokens: promptTokens,
    prompt_tokens_per_s: rounded(prompt, 4),
    decode_tokens_per_s: rounded(median(decodes), 3),
    ...peers.length && {
      prompt_over_best_peer: rounded(prompt / Math.max(...peers.map((peer) => peer.prompt)), 3),
      decode_over_best_peer: rounded(
        median(decodes.map((own, at) => own / Math.max(...peers.map((peer) => peer.decodes[at])))),
        3,
      ),
    },
  }));
}

/** Doubles the threads up to the cores. Lathe also gets four for each core, and a busy neighbour. */
export async function threadRows(path: string, { rounds }: Flags) {
  const cores = usableThreads();
  const counts = [cores];
  while (counts[0] > 1) counts.unshift(counts[0] >> 1);
  await using running = new AsyncDisposableStack();
  const field: { server: string; threads: number; url: string; pid?: number; isBusy?: true }[] = [];
  for (const threads of [...counts, 4 * cores]) {
    const { url, pid } = running.use(await startLathe(path, threads, []));
    field.push({ server: "Lathe", threads, url, pid });
  }
  const whole = counts.length - 1;
  field.push({ ...field[whole], isBusy: true });
  for (const threads of llamaTool(PEER) ? counts : []) {
    const room = { slots: 1, contextTokens: 2 * SHORT_TOKENS };
    const { url } = running.use(
      await startLlamaServer(path, { threads, flash_attention: true }, room),
    );
    field.push({ server: PEER, threads, url });
  }
  const prompts = await promptsOf(path);
  for (const { url } of field) await speedsOf(url, prompts(8));
  const turns = field.map(() => [] as { prompt: number; decode: number; cpuMs: number }[]);
  for (let round = 0; round < rounds; round++) {
    const prompt = prompts(SHORT_TOKENS);
    for (const [at, { url, pid, isBusy }] of field.entries()) {
      await using _neighbour = isBusy && busyProcess();
      const usedMs = () => pid ? sum(childrenOf(pid).map(cpuMs)) : 0;
      const beforeMs = usedMs();
      turns[at].push({ ...await speedsOf(url, prompt), cpuMs: usedMs() - beforeMs });
    }
  }
  return field.map(({ server, threads, pid, isBusy = false }, at) => {
    const middle = (key: "prompt" | "decode") => rounded(median(turns[at].map((t) => t[key])), 3);
    const share = (key: "prompt" | "decode" | "cpuMs") =>
      rounded(median(turns[at].map((turn, round) => turn[key] / turns[whole][round][key])), 3);
    return {
      server,
      threads,
      busy_neighbour: isBusy,
      prompt_tokens_per_s: middle("prompt"),
      decode_tokens_per_s: middle("decode"),
      // Each over that of Lathe with a thread for each core.
      prompt_share: share("prompt"),
      decode_share: share("decode"),
      cpu_time_share: pid ? share("cpuMs") : null,
    };
  });
}

function busyProcess(): Deno.ChildProcess {
  return new Deno.Command(Deno.execPath(), { args: ["eval", "--no-config", "for (;;);"] }).spawn();
}
