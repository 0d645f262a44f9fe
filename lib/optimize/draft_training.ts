// Spends the time that a user gave on teaching a draft to write as the choice does.
import { digest } from "../base/files.ts";
import { progress } from "../base/progress.ts";
import { promptEncoder } from "../generate/prompt_encoder.ts";
import { availableMemoryBytes, usableThreads } from "../host/limits.ts";
import { parameterCount, type Shape, unusualLayers } from "../model/transformer.ts";
import type { Trained } from "../train/course.ts";
import { answerTokens, distill, type ModelAnswer } from "../train/draft/distill.ts";
import { draftPrompts } from "../train/draft/prompts.ts";
import { calibrationRows } from "../variant/calibration_rows.ts";
import type { DraftWeights } from "../variant/draft_made.ts";
import { loadVariant } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import { modelAnswers } from "./draft_answers.ts";
import { compressionSettingsOf } from "./inputs.ts";
import type { OptimizeRequest } from "./options.ts";

const LEAST_SECONDS = 120;
const ANSWERS = { sequences: 24, maxTokens: 128, temperature: 0.7, contextTokens: 640 };
/** Training a weight on a token takes about this many times as long as the model takes to use one. */
const TRAINING_COST = 15;
/** The trainer's 20, and room for activations and tables. */
const BYTES_PER_WEIGHT = 30;

export function mayTrain(shape: Shape, seconds: number): boolean {
  return seconds >= LEAST_SECONDS && seconds < Infinity && !shape.experts &&
    !unusualLayers(shape) &&
    BYTES_PER_WEIGHT * parameterCount(shape, "matrix") <= availableMemoryBytes();
}

export async function distilled(
  draft: DraftWeights,
  choice: Variant,
  request: OptimizeRequest,
  seconds: number,
): Promise<DraftWeights & { trained: Trained }> {
  const startMs = Date.now();
  const cost = TRAINING_COST * parameterCount(draft.shape, "matrix") / choice.parameters;
  const answers = await answersOf(choice, request, draft.shape, 1000 * seconds / (1 + cost));
  if (!answers.length) throw new Error(`${choice.model} wrote no answer to train it on`);
  const model = await distill(draft, answers, { deadlineMs: startMs + 1000 * seconds });
  const minutes = (Date.now() - startMs) / 60e3;
  return {
    ...draft,
    ...model,
    // The weights depend on the clock.
    fingerprint: digest(draft.fingerprint, choice.id, answers, minutes),
    floatType: "F32",
    trained: { rows: answers.length, tokens: answerTokens(answers), minutes },
  };
}

/** To the user's calibration chats, if there are any, and then to the built-in ones. */
async function answersOf(choice: Variant, request: OptimizeRequest, draft: Shape, ms: number) {
  await using model = await loadVariant(choice, {
    threads: usableThreads(),
    sequences: ANSWERS.sequences,
    context_tokens: Math.min(ANSWERS.contextTokens, draft.contextTokens),
  });
  const chats = [
    ...await calibrationRows(compressionSettingsOf(request)) ?? [],
    ...draftPrompts().map((content) => ({ messages: [{ role: "user" as const, content }] })),
  ];
  const encode = promptEncoder(model.tokenizer);
  const prompts = chats.values().map(({ messages }) => encode({ messages }).tokens)
    .filter(({ length }) => length < model.engine.contextTokens);
  const endMs = Date.now() + ms;
  const isLate = () => Date.now() > endMs;
  const answers: ModelAnswer[] = [];
  using bar = progress("Writing answers for the draft to learn from", 1);
  let shown = 0;
  for await (const answer of modelAnswers(model, prompts, { ...ANSWERS, isLate })) {
    const done = Math.max(answers.push(answer) / chats.length, 1 - (endMs - Date.now()) / ms);
    bar.advance(Math.min(1, done) - shown);
    shown = Math.min(1, done);
  }
  return answers;
}
