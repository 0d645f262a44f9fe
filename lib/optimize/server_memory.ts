// Measures the memory of a real server, all of its processes together, with every slot's context full.
import { RequestChannel } from "../base/channel.ts";
import { seededRandom } from "../base/random.ts";
import { field, read } from "../host/limits.ts";
import { sum } from "../math/stats.ts";
import type { Setup } from "./traffic.ts";

/** Every vocabulary has these ids. */
const COMMON_TOKENS = 256;
const SCORED_TOKENS = 256;
const OUTPUT_TOKENS = 8;
/** Enough for the engine to make the copy of its head that greedy requests read. */
const GREEDY_TOKENS = 24;

export interface StartedServer {
  url: string;
  pid: number;
  slots: number;
  contextTokens: number;
  /** What its caches and queues may take later, beyond what a short run shows. */
  reserveBytes: number;
}

export async function serverMemoryBytes(setup: Setup): Promise<number> {
  await using child = new RequestChannel<Setup, StartedServer>(
    import.meta.resolve("../server/serve_main.ts"),
    `Cannot measure a server of ${setup.path}`,
  );
  const server = await child.ask(setup);
  await fillServer(server);
  return await peakMemoryBytes(server.pid) + server.reserveBytes;
}

/** Sends the kinds of request that take most memory: a schema, scores, greedy text, full contexts. */
export async function fillServer(
  { url, slots, contextTokens }: Pick<StartedServer, "url" | "slots" | "contextTokens">,
): Promise<void> {
  const random = seededRandom(1);
  // Each starts differently, since prompts with a common start share their cache.
  const prompt = (tokens: number, first = 0) =>
    Array.from({ length: tokens }, (_, at) => at ? Math.floor(random() * COMMON_TOKENS) : first);
  const complete = async (body: object) => {
    const response = await fetch(`${url}/v1/completions`, {
      method: "POST",
      body: JSON.stringify({ max_tokens: OUTPUT_TOKENS, model_defaults: false, ...body }),
    });
    const answer = await response.text();
    if (!response.ok) throw new Error(`Cannot fill the server's contexts: ${answer}`);
  };
  const room = Math.max(1, contextTokens - OUTPUT_TOKENS);
  // A flat distribution in a string tests most of the vocabulary against the grammar.
  const response_format = { type: "json_object", schema: { type: "string", minLength: 64 } };
  await complete({ prompt: prompt(1), response_format, temperature: 2, top_p: 0.99 });
  await complete({ prompt: prompt(Math.min(room, SCORED_TOKENS)), echo: true, logprobs: 1 });
  const max_tokens = Math.min(GREEDY_TOKENS, room);
  await complete({ prompt: prompt(1), temperature: 0, max_tokens, ignore_eos: true });
  await Promise.all(
    Array.from(
      { length: slots },
      (_, slot) => complete({ prompt: prompt(room, slot + 1), ignore_eos: true }),
    ),
  );
}

/** Of a process and all that it started. Where the system keeps no peaks, what they hold now. */
export async function peakMemoryBytes(pid: number): Promise<number> {
  const { list } = await (await import("systeminformation")).default.processes();
  const family = list.filter((each) => each.pid === pid);
  for (const parent of family) family.push(...list.filter((each) => each.parentPid === parent.pid));
  return 1024 *
    sum(family.map(({ pid, memRss }) => field(read(`/proc/${pid}/status`), "VmHWM:") ?? memRss));
}
