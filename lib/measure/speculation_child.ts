// A program: answers `timeChats` with the generator that the server uses.
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { answerRequests } from "../base/channel.ts";
import { Generator } from "../generate/generator.ts";
import type { CountName, Sampling } from "../generate/protocol.ts";
import { sum } from "../math/stats.ts";
import type { LoadedModel } from "../runtimes/engine.ts";
import { engineOf, ENGINES } from "../runtimes/registry.ts";
import { loadDraft } from "../variant/draft.ts";
import { loadVariant } from "../variant/target.ts";
import { rounded } from "./footprint.ts";
import type { ChatEntrant, ChatTiming, ChatTimings } from "./speculation.ts";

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
const OUTPUT_TOKENS = 48;
/** So hot that the text is random. It follows a chat that drafted well, which is the worst case. */
const HARD_TEXT = {
  chat: "Write down words at random.",
  sampling: { temperature: 5, topK: 0, topP: 1, minP: 0, seed: 1 },
};

type Counts = Partial<Record<CountName, number>>;
/** Answers one chat, and gives what the generator counted. */
type Client = (chat: string, sampling?: Sampling) => Promise<Counts[]>;

function client(model: LoadedModel, speculate: boolean, draft?: LoadedModel): Client {
  let answer = Promise.withResolvers<Counts[]>();
  const counts: Counts[] = [];
  const generator = new Generator(model, {
    slots: 1,
    speculate,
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
  return (content, sampling = { temperature: 0 }) => {
    answer = Promise.withResolvers();
    const isChat = model.tokenizer.chatTemplate;
    generator.submit(0, {
      prompts: [isChat ? { messages: [{ role: "user", content }] } : `${content}\n\n`],
      maxTokens: OUTPUT_TOKENS,
      sampling: { ...sampling, ignoreEos: true },
      // The clients share an engine, so none may leave anything in it.
      cachePrompt: false,
    });
    return answer.promise;
  };
}

interface Lane {
  ask: Client;
  counts: Counts[];
  memoryBytes: number;
  /** The wait after its turn, so that its threads take no time from the next. */
  spinMs: number;
}

/** The first is without a draft. */
async function lanesOf({ variant, settings, drafts, speculates = false }: ChatEntrant) {
  const model = await loadVariant(variant, settings);
  const { spinMs } = ENGINES[engineOf(variant.runtime, settings)];
  const lanes: Lane[] = [];
  for (const draft of [undefined, ...drafts]) {
    const before = process.memoryUsage.rss();
    const loaded = draft && await loadDraft(draft, variant, settings);
    const ask = client(model, speculates || !!draft, loaded);
    await ask(CHATS[0]);
    const memoryBytes = Math.max(draft?.bytes ?? 0, process.memoryUsage.rss() - before);
    lanes.push({ ask, counts: [], memoryBytes, spinMs });
  }
  return lanes;
}

function ratio(counts: Counts[], over: CountName, under: CountName): number {
  const total = (name: CountName) => sum(counts.map((each) => each[name] ?? 0));
  return total(over) / (total(under) || 1);
}

function timingOf(counts: Counts[]): ChatTiming {
  return {
    tokens_per_step: rounded(ratio(counts, "decode_tokens", "decode_steps")),
    ms_per_token: rounded(1000 * ratio(counts, "decode_seconds", "decode_tokens")),
  };
}

async function time(entrants: ChatEntrant[]): Promise<ChatTimings[]> {
  const field: Lane[][] = [];
  for (const entrant of entrants) field.push(await lanesOf(entrant));
  for (const [turn, chat] of CHATS.slice(1).entries()) {
    // The order turns about, so that a steady drift favours no one.
    for (const { ask, counts, spinMs } of turn % 2 ? field.flat().reverse() : field.flat()) {
      counts.push(...await ask(chat));
      await sleep(spinMs);
    }
  }
  const all: ChatTimings[] = [];
  for (const [first, ...others] of field) {
    const alone = timingOf(first.counts);
    const drafted = [];
    for (const { ask, counts, memoryBytes } of others) {
      const [own, hard] = [counts, await ask(HARD_TEXT.chat, HARD_TEXT.sampling)].map(timingOf);
      drafted.push({
        ...own,
        acceptance: rounded(ratio(counts, "accepted_draft_tokens", "drafted_tokens")),
        plain_ms_per_token: alone.ms_per_token,
        speedup: rounded(alone.ms_per_token / own.ms_per_token),
        hard_text_ms_per_token: hard.ms_per_token,
        memory_bytes: memoryBytes,
      });
    }
    all.push({ alone, drafted });
  }
  return all;
}

await answerRequests(time);
