// Has a model answer many chats at once, and keeps what it thought likely, for its draft to learn.
import { seededRandom } from "../base/random.ts";
import { topTokens } from "../generate/selection.ts";
import { type Owner, SequencePool } from "../generate/sequences.ts";
import { sum } from "../math/stats.ts";
import type { Feed, LoadedModel } from "../runtimes/engine.ts";
import { LIKELIEST, type ModelAnswer } from "../train/draft/distill.ts";

interface Running extends Owner {
  tokens: number[];
  record: ModelAnswer;
}

export interface AnswerOptions {
  maxTokens: number;
  temperature: number;
  /** Once it says so, the answers that are under way are given as they are. */
  isLate(): boolean;
}

/** Each prompt must leave room for a token in the engine's context. */
export async function* modelAnswers(
  { engine, tokenizer }: LoadedModel,
  prompts: Iterable<number[]>,
  { maxTokens, temperature, isLate }: AnswerOptions,
): AsyncGenerator<ModelAnswer> {
  const [pool, running, random] = [new SequencePool(engine), new Set<Running>(), seededRandom(1)];
  const waiting = Iterator.from(prompts);
  const held = (each: Running) => pool.of(each).tokens.length;

  function advance({ tokens, record }: Running, row: Float32Array): void {
    const top = topTokens(row.subarray(0, tokenizer.vocabSize), LIKELIEST);
    const shares = (temperature: number) => {
      const weights = top.map((id) => Math.exp((row[id] - row[top[0]]) / temperature));
      return weights.map((weight) => weight / sum(weights));
    };
    let left = random();
    const token = top[Math.max(0, shares(temperature).findIndex((share) => (left -= share) < 0))];
    tokens.push(token);
    record.answer.push(token);
    record.likeliest.push(...top);
    record.probabilities.push(...shares(1));
  }

  while (!isLate()) {
    // One prompt at a time, so that the next can take over what the template starts with.
    const admits = running.size < engine.sequences &&
      [...running].every(({ record }) => record.answer.length);
    const prompt = admits ? waiting.next().value : undefined;
    if (prompt) {
      const record = { prompt, answer: [], likeliest: [], probabilities: [] };
      const each = { tokens: [...prompt], reusesPrefix: true, record };
      pool.acquire(each);
      pool.borrowPrefix(each);
      running.add(each);
    }
    if (!running.size) return;
    const members = [...running];
    const feeds = members.map((each): Feed => {
      const tokens = each.tokens.slice(held(each)).slice(0, engine.stepTokens - members.length + 1);
      const logits = held(each) + tokens.length === each.tokens.length ? "last" : "none";
      return { sequence: pool.of(each).id, tokens, logits };
    });
    const rows = await engine.step(feeds);
    for (const [index, each] of members.entries()) {
      pool.extend(each, feeds[index].tokens);
      if (!rows[index].length) continue;
      advance(each, rows[index]);
      const { tokens, record } = each;
      const hasRoom = record.answer.length < maxTokens && tokens.length < engine.contextTokens;
      if (hasRoom && !tokenizer.stopIds.includes(tokens.at(-1)!)) continue;
      pool.release(each);
      running.delete(each);
      yield record;
    }
  }
  yield* [...running].map(({ record }) => record).filter(({ answer }) => answer.length);
}
