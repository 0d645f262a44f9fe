// A server's memory before a burst of requests, at its end, and a minute later.
import { setTimeout as sleep } from "node:timers/promises";
import { sum } from "../../../lib/math/stats.ts";
import { rounded } from "../../../lib/measure/footprint.ts";
import { childrenOf, privateBytes, residentBytes } from "../shared/processes.ts";
import { startServer, streamed } from "../shared/serving_client.ts";
import { promptsOf } from "./prompts.ts";

const CLIENTS = 8;
const PROMPT_TOKENS = 512;

export async function burstRows(path: string) {
  const prompts = await promptsOf(path);
  await using server = await startServer([path]);
  const bytes = () => residentBytes(server.pid) + sum(childrenOf(server.pid).map(privateBytes));
  const ask = (prompt: number[]) =>
    streamed(server.url, { prompt, max_tokens: 16, temperature: 0, cache_prompt: true });
  await ask(prompts(8));
  const before = bytes();
  const burst = Array.from({ length: CLIENTS }, () => prompts(PROMPT_TOKENS));
  await Promise.all(burst.map(ask));
  const peak = bytes();
  await sleep(60_000);
  const after = bytes();
  return [{
    burst: `${CLIENTS} different prompts of ${PROMPT_TOKENS} tokens`,
    before_bytes: before,
    peak_bytes: peak,
    minute_later_bytes: after,
    growth: rounded(after / before - 1, 3),
  }];
}
