// From examples to tokens.
import { Buffer } from "node:buffer";
import { chatEncoder } from "../../chat/chat.ts";
import type { Example } from "../../model/examples.ts";
import type { Tokenizer } from "../../model/tokenizer.ts";
import type { Shape } from "../../model/transformer.ts";
import { answerReader, writeAnswer } from "../../task/answers.ts";
import { type Task, taskMessages } from "../../task/task.ts";
import type { Template } from "./template.ts";

/** The memory of a training step grows with its longest row. */
const MAX_ROW_TOKENS = 2048;
/** More than a template adds to a message. */
const TOKENS_PER_TURN = 16;

export interface Row {
  prompt: number[];
  /** With the token that ends it. */
  answer: number[];
}

export function rowTokens({ prompt, answer }: Row): number {
  return prompt.length + answer.length;
}

export function maxRowTokens({ contextTokens }: Shape): number {
  return Math.min(MAX_ROW_TOKENS, contextTokens);
}

/** Tokenizes a row when it is first asked for, since a large file is seldom read to its end. */
export class RowEncoder {
  readonly #encodeChat: ReturnType<typeof chatEncoder>;
  readonly #read: ReturnType<typeof answerReader>;
  readonly #rows = new WeakMap<Example, Row>();
  readonly #templateTokens: number;

  constructor(
    readonly tokenizer: Tokenizer,
    readonly template: Template,
    private readonly task: Task,
  ) {
    this.#encodeChat = chatEncoder({ ...tokenizer, chatTemplate: template.source });
    this.#read = answerReader(task);
    this.#templateTokens =
      this.#encodeChat({ messages: [{ role: "user", content: "" }] }).tokens.length;
  }

  /** Whether the task's schema or labels allow its answer. */
  fits(example: Example): boolean {
    return this.#read(example) !== undefined;
  }

  encode(example: Example): Row {
    return this.#rows.getOrInsertComputed(example, () => ({
      prompt: this.#encodeChat({ messages: this.#messages(example) }).tokens,
      answer: [...this.#encodeAnswer(this.#answerText(example)), this.template.endId],
    }));
  }

  /** The row's tokens, or `least` if it has fewer. Its bytes mostly tell that it has. */
  tokensOr(least: number, example: Example): number {
    const texts = [
      ...this.#messages(example).map(({ content }) => content),
      this.#answerText(example),
    ];
    const most = texts.reduce((sum, text) => sum + Buffer.byteLength(text) + TOKENS_PER_TURN, 0);
    if (this.#templateTokens + most <= least) return least;
    return Math.max(least, rowTokens(this.encode(example)));
  }

  #messages({ messages }: Example) {
    return taskMessages({ ...this.task, system: undefined }, messages);
  }

  /** JSON is written in the fewest tokens. */
  #answerText(example: Example): string {
    return writeAnswer({ ...this.task, layout: undefined }, this.#read(example) ?? null);
  }

  /** SentencePiece puts a space before a text, but not before what follows a line break. */
  #encodeAnswer(text: string): number[] {
    const { tokenizer } = this;
    const tokens = tokenizer.encode(text);
    if (!tokens.length || tokenizer.tokenBytes(tokens[0])[0] !== 32) return tokens;
    return tokenizer.encode(`\n${text}`).slice(tokenizer.encode("\n").length);
  }
}
