// What a trained decoder answers to rows that it has not seen, as its file runs.
import { Buffer } from "node:buffer";
import { progress } from "../base/progress.ts";
import { logSumExp } from "../math/softmax.ts";
import type { Feed, LoadedModel } from "../runtimes/engine.ts";

export interface GreedyAnswer {
  /** With the token that ended it, if one did. */
  tokens: number[];
  text: string;
  logProbability: number;
}

/** Runs as many prompts at once as the engine has sequences. Begins no more once `isLate`. */
export async function greedyAnswers(
  { engine, tokenizer }: LoadedModel,
  prompts: readonly number[][],
  maxTokens: number,
  isLate: () => boolean,
): Promise<GreedyAnswer[]> {
  const answers: GreedyAnswer[] = [];
  const running = new Map<number, { unfed: number[]; answer: GreedyAnswer }>();
  const share = Math.floor(engine.stepTokens / engine.sequences);
  using bar = progress("Calibrating confidence", prompts.length);
  while (true) {
    for (let sequence = 0; sequence < engine.sequences; sequence++) {
      if (running.has(sequence) || answers.length === prompts.length || isLate()) continue;
      const answer = { tokens: [], text: "", logProbability: 0 };
      running.set(sequence, { unfed: [...prompts[answers.push(answer) - 1]], answer });
    }
    if (!running.size) return answers;
    const feeds = [...running].map(([sequence, { unfed }]): Feed => {
      const tokens = unfed.splice(0, share);
      return { sequence, tokens, logits: unfed.length ? "none" : "last" };
    });
    (await engine.step(feeds)).forEach((row, at) => {
      if (!row.length) return;
      const { sequence } = feeds[at];
      const { unfed, answer } = running.get(sequence)!;
      const logits = row.subarray(0, tokenizer.vocabSize);
      const { best: token, logTotal } = logSumExp(logits);
      answer.logProbability += logits[token] - logTotal;
      answer.tokens.push(token);
      unfed.push(token);
      const hasRoom = answer.tokens.length < maxTokens &&
        engine.length(sequence) < engine.contextTokens;
      if (hasRoom && !tokenizer.stopIds.includes(token)) return;
      const shown = answer.tokens.filter((id) => !tokenizer.isSpecial(id));
      answer.text = Buffer.concat(shown.map((id) => tokenizer.tokenBytes(id))).toString();
      engine.truncate(sequence, 0);
      running.delete(sequence);
      bar.advance();
    });
  }
}
