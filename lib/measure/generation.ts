// The check that a variant still writes sound text.
import type { Constraint } from "../generate/grammar/constraint.ts";
import { chatEncoder } from "../chat/chat.ts";
import type { Message } from "../chat/conversation.ts";
import { type LoadedModel, prefill } from "../runtimes/engine.ts";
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

export async function generateSamples(model: LoadedModel): Promise<Generations> {
  const { engine, tokenizer } = model;
  const results = [];
  for (const [seed, prompt] of PROMPTS.entries()) {
    const tokens = plainPrompt(model, prompt).slice(0, engine.contextTokens >> 1);
    const sampling = { temperature: 0.8, topK: 40, ignoreEos: true, seed };
    results.push({ prompt, ...await continueTokens(model, tokens, sampling, OUTPUT_TOKENS) });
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

export function plainPrompt({ tokenizer }: LoadedModel, text: string): number[] {
  return [...tokenizer.addsBos ? [tokenizer.bosId!] : [], ...tokenizer.encode(text)];
}

/** Through the chat template. A base model gets a lone prompt as it is. */
export function promptEncoder(model: LoadedModel): (messages: Message[]) => number[] {
  const encode = chatEncoder(model.tokenizer);
  return (messages) =>
    model.tokenizer.chatTemplate || messages.length > 1
      ? encode({ messages }).tokens
      : plainPrompt(model, messages[0].content);
}

export async function continueTokens(
  { engine, tokenizer }: LoadedModel,
  prompt: number[],
  sampling: Sampling,
  maxTokens: number,
  constraint?: Constraint,
): Promise<{ tokens: number[]; finite: boolean }> {
  const sampler = new Sampler(sampling, prompt, tokenizer.stopIds);
  const tokens: number[] = [];
  engine.truncate(0, 0);
  for (
    let fed = prompt;
    tokens.length < maxTokens && engine.length(0) + fed.length <= engine.contextTokens;
  ) {
    const logits = (await prefill(engine, 0, fed)).subarray(0, tokenizer.vocabSize);
    if (!logits.every(Number.isFinite)) return { tokens, finite: false };
    sampler.adjust(logits, [...prompt, ...tokens]);
    const draw = () => sampler.draw(logits, tokens.length);
    const token = constraint ? constraint.choose(logits, draw) : draw()!;
    if (tokenizer.stopIds.includes(token)) break;
    tokens.push(token);
    if (constraint?.closed) break;
    fed = [token];
  }
  return { tokens, finite: true };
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
