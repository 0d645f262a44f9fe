// The check that a variant still writes sound text.
import { chatEncoder } from "../chat/chat.ts";
import type { Message } from "../chat/conversation.ts";
import { type Engine, type LoadedModel, prefill } from "../runtimes/engine.ts";
import type { Sampling } from "../generate/protocol.ts";
import { Sampler } from "../generate/sampler.ts";
import { mean } from "../math/stats.ts";

const PROMPTS = [
  "The history of the printing press begins",
  "Dear Maria,\n\nThank you for your letter. I",
  "To make a simple tomato soup, first",
  "Scientists announced on Tuesday that",
];
const OUTPUT_TOKENS = 48;
const RUN_TOKENS = 4;
/** A variant may repeat itself this much more than the baseline does, as a share of its runs. */
const REPETITION_ALLOWANCE = 0.25;

/** What a model wrote from fixed prompts and seeds. */
export interface Generations {
  samples: { prompt: string; output: string }[];
  /** The share of its runs of four tokens that it had written before. */
  repetition: number;
  /** False if any logit was NaN or infinite. */
  finite: boolean;
}

/** Room for all the prompts at once, which then share each pass over the weights. */
export const SAMPLE_SETTINGS = { sequences: PROMPTS.length, context_tokens: 128 };

export async function generateSamples(model: LoadedModel): Promise<Generations> {
  const { engine, tokenizer } = model;
  const results = PROMPTS.map((prompt, seed) => {
    const tokens = plainPrompt(model, prompt).slice(0, engine.contextTokens >> 1);
    const sampling = { temperature: 0.8, topK: 40, ignoreEos: true, seed };
    return { prompt, ...continuation(model, tokens, sampling, OUTPUT_TOKENS) };
  });
  for (let from = 0; from < results.length; from += engine.sequences) {
    await continueTogether(engine, results.slice(from, from + engine.sequences));
  }
  return {
    samples: results.map(({ prompt, tokens }) => ({ prompt, output: textOf(tokenizer, tokens) })),
    repetition: mean(results.map(({ tokens }) => repetitionOf(tokens))),
    finite: results.every(({ finite }) => finite),
  };
}

/** Why a variant that wrote this may not be handed over, or null if it may. */
export function faultOf(writing: Generations, baseline: Generations): string | null {
  if (!writing.finite) return "its logits hold NaN or infinity";
  const collapsed = writing.repetition > baseline.repetition + REPETITION_ALLOWANCE;
  return collapsed ? "it collapses into repetition that the baseline lacks" : null;
}

export function plainPrompt({ tokenizer }: Pick<LoadedModel, "tokenizer">, text: string): number[] {
  return [...tokenizer.addsBos ? [tokenizer.bosId!] : [], ...tokenizer.encode(text)];
}

/** Through the chat template. A base model gets a lone prompt as it is. */
export function promptEncoder(
  model: Pick<LoadedModel, "tokenizer">,
): (messages: Message[]) => number[] {
  const encode = chatEncoder(model.tokenizer);
  return (messages) =>
    model.tokenizer.chatTemplate || messages.length > 1
      ? encode({ messages }).tokens
      : plainPrompt(model, messages[0].content);
}

export async function continueTokens(
  model: LoadedModel,
  prompt: number[],
  sampling: Sampling,
  maxTokens: number,
): Promise<Continuation> {
  const own = continuation(model, prompt, sampling, maxTokens);
  await continueTogether(model.engine, [own]);
  return own;
}

interface Continuation {
  start: number[];
  tokens: number[];
  finite: boolean;
  /** Draws the next token from its logits, and tells whether to go on. */
  take(logits: Float32Array): boolean;
}

function continuation(
  { engine, tokenizer }: LoadedModel,
  start: number[],
  sampling: Sampling,
  maxTokens: number,
): Continuation {
  const sampler = new Sampler(sampling, start, tokenizer.stopIds);
  const tokens: number[] = [];
  return {
    start,
    tokens,
    finite: true,
    take(row) {
      const logits = row.subarray(0, tokenizer.vocabSize);
      this.finite = logits.every(Number.isFinite);
      if (!this.finite) return false;
      sampler.adjust(logits, [...start, ...tokens]);
      const token = sampler.draw(logits, tokens.length)!;
      if (tokenizer.stopIds.includes(token)) return false;
      return tokens.push(token) < maxTokens && start.length + tokens.length <= engine.contextTokens;
    },
  };
}

async function continueTogether(engine: Engine, all: Continuation[]): Promise<void> {
  let going: number[] = [];
  for (const [sequence, each] of all.entries()) {
    engine.truncate(sequence, 0);
    if (each.take(await prefill(engine, sequence, each.start))) going.push(sequence);
  }
  while (going.length) {
    const logits = await engine.step(
      going.map((sequence) => ({
        sequence,
        tokens: all[sequence].tokens.slice(-1),
        logits: "last",
      })),
    );
    going = going.filter((sequence, at) => all[sequence].take(logits[at]));
  }
}

export function textOf(tokenizer: LoadedModel["tokenizer"], tokens: number[]): string {
  return new TextDecoder().decode(
    Uint8Array.from(tokens.flatMap((id) => [...tokenizer.tokenBytes(id)])),
  );
}

function repetitionOf(tokens: number[]): number {
  const runs = tokens.slice(RUN_TOKENS - 1).map((_, at) =>
    tokens.slice(at, at + RUN_TOKENS).join()
  );
  return runs.length ? 1 - new Set(runs).size / runs.length : 0;
}
