// Cuts and forks llama.cpp's sequences, and knows how much of each it still holds afterwards.
import { PARTIAL_STATE } from "./abi.ts";
import { native } from "./native.ts";

/** How many saved states a sequence keeps, from before a draft and from within prompts. */
const KEPT_STATES = { draft: 1, prompt: 3 };

interface SavedState {
  kind: keyof typeof KEPT_STATES;
  /** How many tokens it has seen. */
  tokens: number;
  bytes: Uint8Array<ArrayBuffer>;
}

interface Held {
  tokens: number[];
  /** How many of them llama.cpp has. The others must be computed before the sequence goes on. */
  computed: number;
  /** Oldest first. */
  states: SavedState[];
}

export class SequenceMemory {
  /** A recurrent state cannot be cut short. It can only go back to one that was saved. */
  readonly isRecurrent: boolean;
  readonly held: Held[];
  readonly #lib = native();
  readonly #memory: Deno.PointerValue;
  readonly #windowTokens: number;

  constructor(model: Deno.PointerValue, private context: Deno.PointerValue, sequences: number) {
    const lib = this.#lib;
    this.isRecurrent = lib.llama_model_is_recurrent(model) || lib.llama_model_is_hybrid(model);
    this.held = Array.from({ length: sequences }, () => ({ tokens: [], computed: 0, states: [] }));
    this.#memory = lib.llama_get_memory(context);
    this.#windowTokens = lib.llama_model_n_swa(model);
  }

  truncate(sequence: number, tokens: number): void {
    this.held[sequence].tokens.length = tokens;
    if (tokens < this.held[sequence].computed) this.forget(sequence, tokens);
  }

  /** `to` must be empty. In one unified cache the two then share cells, and nothing is copied. */
  fork(from: number, to: number, tokens: number): void {
    const source = this.held[from];
    if (source.computed) this.#lib.llama_memory_seq_cp(this.#memory, from, to, 0, -1);
    this.held[to] = { ...source, tokens: source.tokens.slice() };
    this.truncate(to, tokens);
  }

  /** Leaves llama.cpp with the first `kept` tokens, or as many of them as it can keep. */
  forget(sequence: number, kept: number): void {
    const held = this.held[sequence];
    held.states = held.states.filter(({ tokens }) => tokens <= kept);
    if (this.isRecurrent) kept = this.#restoreState(sequence);
    const remove = (from: number) =>
      this.#lib.llama_memory_seq_rm(this.#memory, sequence, from, -1);
    const isCut = kept > 0 && remove(kept) && this.#holdsWindow(sequence, kept);
    if (!isCut) {
      remove(-1);
      held.states = [];
    }
    held.computed = isCut ? kept : 0;
  }

  saveState(sequence: number, kind: SavedState["kind"]): void {
    const held = this.held[sequence];
    const { computed: tokens, states } = held;
    if (!tokens || states.at(-1)?.tokens === tokens) return;
    const size = this.#lib.llama_state_seq_get_size_ext(this.context, sequence, PARTIAL_STATE);
    const bytes = new Uint8Array(Number(size));
    this.#lib.llama_state_seq_get_data_ext(this.context, bytes, size, sequence, PARTIAL_STATE);
    const alike = states.filter((state) => state.kind === kind);
    // The first is the likeliest to lie within a system prompt, which other chats will share.
    const dropped = alike.length < KEPT_STATES[kind] ? undefined : alike[1] ?? alike[0];
    held.states = [...states.filter((state) => state !== dropped), { kind, tokens, bytes }];
  }

  /** Goes back to the latest saved state, and gives its tokens. */
  #restoreState(sequence: number): number {
    const state = this.held[sequence].states.at(-1);
    if (!state) return 0;
    const { bytes, tokens } = state;
    const size = BigInt(bytes.length);
    return this.#lib.llama_state_seq_set_data_ext(
        this.context,
        bytes,
        size,
        sequence,
        PARTIAL_STATE,
      )
      ? tokens
      : 0;
  }

  /** llama.cpp reuses the cells that have slid out of a window, which a cut may bring back into it. */
  #holdsWindow(sequence: number, tokens: number): boolean {
    if (!this.#windowTokens || this.isRecurrent) return true;
    const first = this.#lib.llama_memory_seq_pos_min(this.#memory, sequence);
    return first >= 0 && first <= Math.max(0, tokens + 1 - this.#windowTokens);
  }
}
