import type { Tokenizer } from "../../model/tokenizer.ts";
import type { Draft, Drafter, Guess } from "./drafter.ts";

/** Enough to hold a token and the start of the next. */
const LOOKAHEAD_BYTES = 16;

/** Guesses the text that a grammar forces, such as a schema's keys. The model still picks its tokens. */
export class ForcedText implements Drafter {
  /** Tokenizers treat the start of a text apart, so forced text is encoded after a line break. */
  readonly #leadTokens: number;

  constructor(private readonly tokenizer: Tokenizer) {
    this.#leadTokens = tokenizer.encode("\n").length;
  }

  guess(drafts: readonly Draft[]): (Guess | undefined)[] {
    return drafts.map(({ completion }) => {
      const text = completion.options.constraint?.forcedText(LOOKAHEAD_BYTES);
      const tokens = text ? this.tokenizer.encode(`\n${text}`).slice(this.#leadTokens) : [];
      // The last token may merge with what comes after it, and a space may have been optional.
      const confidence = (tokens.length > 1 ? 0.95 : 0.6) * (text?.startsWith(" ") ? 0.85 : 1);
      return tokens.length ? { token: tokens[0], confidence } : undefined;
    });
  }
}
