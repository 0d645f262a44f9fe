// Serves the last choice and a stock file as users would, and gives them turns at the same chats.
import { statSync } from "node:fs";
import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { progress } from "../../../lib/base/progress.ts";
import { usableThreads } from "../../../lib/host/limits.ts";
import { sum } from "../../../lib/math/stats.ts";
import { rounded } from "../../../lib/measure/footprint.ts";
import type { RivalsResult } from "../../../lib/site/benchmarks.ts";
import { llamaTool, startLlamaServer } from "../shared/llama_tools.ts";
import { post, startServer } from "../shared/serving_client.ts";
import { HELD_OUT_CHATS } from "./chats.ts";

const WORKLOADS = [
  { name: "1 client, greedy", clients: 1, temperature: 0 },
  { name: "1 client, temperature 0.7", clients: 1, temperature: 0.7 },
  { name: "8 clients, greedy", clients: 8, temperature: 0 },
];
/** The threads of the last server spin for a while after its last step. */
const PAUSE_MS = 100;

type Turn = { tokens: number; ms: number };

/** One client asks the first `chats`, and eight ask them all. llama-server only meets one. */
export async function timeRivals(
  stock: string,
  { chats, outputTokens }: { chats: number; outputTokens: number },
): Promise<RivalsResult> {
  await using stack = new AsyncDisposableStack();
  const urls = [stack.use(await startServer([])).url, stack.use(await startServer([stock])).url];
  if (llamaTool("llama-server")) {
    const settings = { threads: usableThreads(), flash_attention: true };
    urls.push(
      stack.use(await startLlamaServer(stock, settings, { slots: 1, contextTokens: 4096 })).url,
    );
  }
  for (const url of urls) await ask(url, ["How are you today?"], { max_tokens: 32 });

  const rows: RivalsResult["rows"] = [];
  for (const { name, clients, temperature } of WORKLOADS) {
    const asked = clients > 1 ? HELD_OUT_CHATS : HELD_OUT_CHATS.slice(0, chats);
    const rounds = [...Map.groupBy(asked, (_, at) => Math.floor(at / clients)).values()];
    const lanes = urls.slice(0, clients > 1 ? 2 : 3).map((url) => ({ url, turns: [] as Turn[] }));
    using bar = progress(name, rounds.length);
    for (const [seed, together] of rounds.entries()) {
      for (const { url, turns } of seed % 2 ? lanes.toReversed() : lanes) {
        await sleep(PAUSE_MS);
        // Without a salt, Lathe would guess from its answers to the last workload's same chats.
        const fields = { temperature, seed, max_tokens: outputTokens, cache_salt: name };
        turns.push(await ask(url, together, fields));
      }
      bar.advance();
    }
    const [choice, stock, peer] = lanes.map(({ turns }) => turns);
    const ratios = choice.map((turn, at) => speedOf([turn]) / speedOf([stock[at]]));
    rows.push({
      name,
      chats: asked.length,
      choice_tokens_per_s: rounded(speedOf(choice)),
      stock_tokens_per_s: rounded(speedOf(stock)),
      over_stock: rounded(speedOf(choice) / speedOf(stock), 3),
      over_stock_range: [rounded(Math.min(...ratios), 3), rounded(Math.max(...ratios), 3)],
      ...peer && {
        peer_tokens_per_s: rounded(speedOf(peer)),
        over_peer: rounded(speedOf(choice) / speedOf(peer), 3),
      },
    });
  }
  const file = { name: basename(stock), bytes: statSync(stock).size };
  return { stock: file, output_tokens: outputTokens, rows };
}

function speedOf(turns: Turn[]): number {
  return 1000 * sum(turns.map(({ tokens }) => tokens)) / sum(turns.map(({ ms }) => ms));
}

/** All at once. The time is that of whole requests, so it includes reading the prompts. */
async function ask(url: string, chats: string[], fields: object): Promise<Turn> {
  const startMs = performance.now();
  const tokens = await Promise.all(chats.map(async (content): Promise<number> => {
    const body = { messages: [{ role: "user", content }], ...fields };
    const response = await post(`${url}/v1/chat/completions`, body);
    if (!response.ok) throw new Error(`A chat failed: ${await response.text()}`);
    return (await response.json()).usage.completion_tokens;
  }));
  return { tokens: sum(tokens), ms: performance.now() - startMs };
}
