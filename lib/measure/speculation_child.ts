// A program: answers `timeSpeculation` with the generator that the server uses.
import process from "node:process";
import { answerRequests } from "../base/channel.ts";
import { Generator } from "../generate/generator.ts";
import type { CountName } from "../generate/protocol.ts";
import { sum } from "../math/stats.ts";
import type { LoadedModel } from "../runtimes/engine.ts";
import { loadDraft } from "../variant/draft.ts";
import { loadVariant } from "../variant/target.ts";
import { rounded } from "./footprint.ts";
import type { SpeculationRequest, SpeculationTiming } from "./speculation.ts";

/** The first is not timed: it warms the engines, and the tuning of the drafts. */
const CHATS = [
  "What should I keep in mind when I adopt an older dog?",
  "Explain how a refrigerator keeps food cold.",
  "Write a Python function that merges two sorted lists.",
  "Draft a short, polite email that moves a meeting to Friday.",
  "Tell me a story about a lighthouse keeper who finds a map.",
  "A train goes 180 km in 2.5 hours. Work out its speed, step by step.",
  "Compare renting a home with buying one.",
];
const OUTPUT_TOKENS = 64;

type Counts = Partial<Record<CountName, number>>;

/** Each call answers one chat, and gives what the generator counted. */
function client(model: LoadedModel, draft?: LoadedModel): (chat: string) => Promise<Counts[]> {
  let answer = Promise.withResolvers<Counts[]>();
  const counts: Counts[] = [];
  const generator = new Generator(model, {
    slots: 1,
    speculate: !!draft,
    draft,
    crash: (error) => answer.reject(error),
    report(report) {
      counts.push(report.counts);
      for (const [, event] of report.events) {
        if (event.type === "failed") answer.reject(new Error(event.message));
        if (event.type === "delta" && event.finish) answer.resolve(counts.splice(0));
      }
    },
  });
  return (content) => {
    answer = Promise.withResolvers();
    const isChat = model.tokenizer.chatTemplate;
    generator.submit(0, {
      prompts: [isChat ? { messages: [{ role: "user", content }] } : `${content}\n\n`],
      maxTokens: OUTPUT_TOKENS,
      sampling: { temperature: 0, ignoreEos: true },
      // The clients share an engine, so none may leave anything in it.
      cachePrompt: false,
    });
    return answer.promise;
  };
}

async function time({ variant, settings, drafts }: SpeculationRequest) {
  const model = await loadVariant(variant, settings);
  const [warmUp, ...chats] = CHATS;
  const clients = [client(model)];
  await clients[0](warmUp);
  const memoryBytes: number[] = [];
  for (const draft of drafts) {
    const before = process.memoryUsage.rss();
    clients.push(client(model, await loadDraft(draft, variant, settings)));
    await clients.at(-1)!(warmUp);
    memoryBytes.push(Math.max(draft.bytes, process.memoryUsage.rss() - before));
  }
  const counts = clients.map((): Counts[] => []);
  for (const chat of chats) {
    for (const [index, ask] of clients.entries()) counts[index].push(...await ask(chat));
  }
  const ratio = (index: number, over: CountName, under: CountName) => {
    const total = (name: CountName) => sum(counts[index].map((each) => each[name] ?? 0));
    return total(over) / (total(under) || 1);
  };
  const ms = (index: number) => 1000 * ratio(index, "decode_seconds", "decode_tokens");
  const timings = drafts.map((_, at): SpeculationTiming => ({
    tokens_per_step: rounded(ratio(at + 1, "decode_tokens", "decode_steps")),
    acceptance: rounded(ratio(at + 1, "accepted_draft_tokens", "drafted_tokens")),
    ms_per_token: rounded(ms(at + 1)),
    plain_ms_per_token: rounded(ms(0)),
    speedup: rounded(ms(0) / ms(at + 1)),
    memory_bytes: memoryBytes[at],
  }));
  return { timings };
}

await answerRequests(time);
