import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { InputError } from "../../lib/base/errors.ts";
import { readText } from "../../lib/base/files.ts";
import { shippedPath } from "../../lib/base/paths.ts";
import { note } from "../../lib/base/progress.ts";
import { seededRandom } from "../../lib/base/random.ts";
import { usableThreads } from "../../lib/host/limits.ts";
import { sum } from "../../lib/math/stats.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import type { SpeculationResult, SpeculationSide } from "../../lib/site/benchmarks.ts";
import { resolveDraft } from "../../lib/variant/draft.ts";
import { resolveTarget } from "../../lib/variant/target.ts";
import { benchCommand, keptParts, publish, table, wholeNumber } from "../cli.ts";
import { llamaTool, startLlamaServer } from "./shared/llama_tools.ts";
import { post, readMetric, startServer } from "./shared/serving_client.ts";
import { CHATS, TICKET_SCHEMA } from "./speculation/chats.ts";

const CLIENTS = 8;
const CONTEXT_TOKENS = 512;
/** A server's threads spin for a while after their last step. */
const SETTLE_MS = 30;

interface Workload {
  /** The requests of a round are sent at once. */
  rounds: object[][];
  /** Whether llama-server takes part. The other workloads only hold speculation against none. */
  hasPeer: boolean;
}

export default benchCommand(
  "speculation",
  "Time chats, JSON and random text with and without a draft, and beside llama-server",
  "bench speculation 1.7B-Q4_K_M.gguf 135M-Q4_0.gguf",
)
  .argument("<target>", "a GGUF file")
  .argument("<draft>", "a smaller one with the same tokenizer")
  .option("--only <workloads...>", "of greedy, sampled, tickets, random and clients")
  .option("--output-tokens <n>", "the most that an answer has", wholeNumber(2), 48)
  .option("--sample <n>", "the slower sides answer one chat in so many", wholeNumber(), 1)
  .action(async (target: string, draft: string, flags) => {
    const all = await workloads(flags.outputTokens);
    const unknown = flags.only?.find((name: string) => !Object.hasOwn(all, name));
    if (unknown) {
      throw new InputError(`There is no workload ${unknown}: use ${Object.keys(all).join(", ")}`);
    }
    const chosen = Object.entries(all).filter(([name]) => flags.only?.includes(name) ?? true);
    const paths = [(await resolveTarget(target)).path, (await resolveDraft(draft)).path];
    const { rows: kept = [] }: Partial<SpeculationResult> = await keptParts(flags);
    const result: SpeculationResult = {
      model: basename(target),
      draft: basename(draft),
      threads: usableThreads(),
      output_tokens: flags.outputTokens,
      rows: [
        ...kept.filter(({ workload }) => !flags.only.includes(workload)),
        ...await race(paths[0], paths[1], chosen, flags.sample),
      ],
    };
    await publish(flags, result, ({ rows }) =>
      table([
        ["workload", "against", "requests", "its tokens/s", "with a draft", "times", "tokens/step"],
        ...rows.flatMap((row) =>
          row.against.map((side) =>
            [
              row.workload,
              side.name,
              side.requests,
              side.tokens_per_s,
              side.drafted_tokens_per_s,
              side.speedup,
              row.tokens_per_step,
            ].map(String)
          )
        ),
      ], 2));
  });

async function workloads(max_tokens: number) {
  // The same on both servers, whose defaults differ.
  const plain = { max_tokens, top_k: 0, top_p: 1, min_p: 0 };
  const chats = (temperature: number) =>
    CHATS.map((content, seed) => (
      { ...plain, messages: [{ role: "user", content }], temperature, seed }
    ));
  const random = seededRandom(1);
  const noise = Array.from({ length: 8 }, (_, seed) => {
    const content = String.fromCharCode(...Array.from({ length: 8 }, () => 33 + 94 * random()));
    const messages = [{ role: "user", content }];
    return [{ ...plain, messages, temperature: 2, ignore_eos: true, seed }];
  });
  const crowd = chats(0.7).map((chat) => ({ ...chat, ignore_eos: true }));
  const all: Record<string, Workload> = {
    greedy: { rounds: chats(0).map((chat) => [chat]), hasPeer: true },
    sampled: { rounds: chats(0.7).map((chat) => [chat]), hasPeer: true },
    random: { rounds: noise, hasPeer: false },
    clients: {
      rounds: [0, 1, 2].map((round) => crowd.slice(CLIENTS * round, CLIENTS * (round + 1))),
      hasPeer: false,
    },
  };
  const response_format = {
    type: "json_schema",
    json_schema: { name: "t", schema: TICKET_SCHEMA },
  };
  const path = shippedPath("tasks", "bench", "speculation", "tickets.jsonl");
  const tickets = (await readText(path)).trim().split("\n").map((line) => [
    { ...plain, messages: JSON.parse(line).messages.slice(0, -1), temperature: 0, response_format },
  ]);
  return { ...all, tickets: { rounds: tickets, hasPeer: true } };
}

/** The servers take turns, round by round. Each workload starts Lathe afresh, with no history. */
async function race(target: string, draft: string, chosen: [string, Workload][], sample: number) {
  await using peers = new AsyncDisposableStack();
  const startPeer = async (...more: string[]) =>
    peers.use(
      await startLlamaServer(target, { threads: usableThreads(), flash_attention: true }, {
        slots: 1,
        contextTokens: CONTEXT_TOKENS,
      }, [llamaTool("llama-server")!, ...more]),
    ).url;
  const peerSides = llamaTool("llama-server") && chosen.some(([, { hasPeer }]) => hasPeer)
    ? [
      { name: "llama-server", url: await startPeer(), every: 1 },
      {
        name: "llama-server with the draft",
        url: await startPeer(
          "-md",
          draft,
          "--spec-type",
          "draft-simple",
          "--spec-draft-n-max",
          "3",
        ),
        every: 2 * sample,
      },
    ]
    : [];
  const rows = [];
  for (const [workload, { rounds, hasPeer }] of chosen) {
    note(`Timing ${workload}`);
    const flags = [target, "--slots", `${CLIENTS}`, "--context-tokens", `${CONTEXT_TOKENS}`];
    await using drafted = await startServer([...flags, "--draft", draft]);
    await using plain = await startServer([...flags, "--no-speculation"]);
    const sides = [
      { name: "Lathe with the draft", url: drafted.url, every: 1 },
      { name: "Lathe without speculation", url: plain.url, every: hasPeer ? sample : 1 },
      ...hasPeer ? peerSides : [],
    ].map((side) => ({ ...side, runs: new Map<number, Run>() }));
    const warmUp = {
      ...rounds[0][0],
      messages: [{ role: "user", content: "Hello" }],
      max_tokens: 4,
    };
    for (const { url } of sides) await run(url, [warmUp]);
    for (const [round, bodies] of rounds.entries()) {
      for (const { url, every, runs } of round % 2 ? sides.toReversed() : sides) {
        if (round % every === 0) runs.set(round, await run(url, bodies));
      }
    }
    const [own, ...others] = sides;
    rows.push({
      workload,
      clients: rounds[0].length,
      tokens_per_step: rounded(await readMetric(drafted.url, "tokens_per_step")),
      against: others.map(({ name, runs }) => compare(name, runs, own.runs)),
    });
  }
  return rows;
}

interface Run {
  ms: number;
  tokens: number;
  texts: string[];
}

async function run(url: string, bodies: readonly object[]): Promise<Run> {
  await sleep(SETTLE_MS);
  const startMs = performance.now();
  const answers = await Promise.all(bodies.map(async (body) => {
    const response = await post(`${url}/v1/chat/completions`, body);
    if (!response.ok) throw new Error(`A request failed: ${await response.text()}`);
    return await response.json();
  }));
  return {
    ms: performance.now() - startMs,
    tokens: sum(answers.map(({ usage }) => usage.completion_tokens)),
    texts: answers.map(({ choices }) => choices[0].message.content),
  };
}

/** Over the rounds that both sides ran. Times are of whole requests, their prompts included. */
function compare(name: string, runs: Map<number, Run>, drafted: Map<number, Run>): SpeculationSide {
  const theirs = [...runs.values()];
  const ours = [...runs.keys()].map((round) => drafted.get(round)!);
  const total = (list: Run[], key: "ms" | "tokens") => sum(list.map((each) => each[key]));
  const speed = (list: Run[]) => 1000 * total(list, "tokens") / total(list, "ms");
  const texts = (list: Run[]) => list.flatMap((each) => each.texts);
  return {
    name,
    requests: texts(theirs).length,
    tokens_per_s: rounded(speed(theirs)),
    drafted_tokens_per_s: rounded(speed(ours)),
    speedup: rounded(speed(ours) / speed(theirs)),
    request_speedup: rounded(total(theirs, "ms") / total(ours, "ms")),
    same_text: texts(theirs).filter((text, index) => text === texts(ours)[index]).length,
  };
}
