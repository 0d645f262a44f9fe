// What the recurrent sublayers remember of each sequence. A state cannot be cut back, so a sequence
// keeps a few earlier ones, and a log of its latest inputs to those sublayers. From a state, the log
// leads to any later length with no pass through the model's matrices.
import { sum } from "../../math/stats.ts";
import { MAX_MARKS } from "../engine.ts";
import { PASS_TOKENS } from "./abi.ts";
import type { PagedCache, SequenceState } from "./cache.ts";
import type { Rows } from "./operations.ts";
import { offset, type Workspace } from "./workspace.ts";

/** `RUN_TOKENS` of kernels/recurrent.c. */
const LOG_TOKENS = 32;
/** The first state in each of the last two spans of this length is kept, so that as many can be undone. */
const SPAN_TOKENS = 8;
const KEPT_SPANS = 2;
const MOST_STATES = 1 + KEPT_SPANS + MAX_MARKS;
/** The fields of a `StateRun`. */
const RUN_FIELDS = 5;

/** The floats of one sublayer: in a state, and in a row of its input. */
export interface StateShape {
  stateFloats: number;
  inputWidth: number;
}

interface State {
  /** How many tokens it has seen. */
  tokens: number;
  slot: number;
}

const EMPTY: State = { tokens: 0, slot: -1 };

interface Held {
  /** Oldest first. The log reaches back to the last. */
  states: State[];
  /** The first position that the log has. */
  logStart: number;
}

/** Neighbouring tokens of one sequence in a pass. */
interface Stretch {
  sequence: number;
  firstRow: number;
  start: number;
  end: number;
}

/** The most memory that the states and logs take. */
export function stateBytes(shapes: readonly StateShape[], sequences: number): number {
  return 4 *
    sum(
      shapes.map(({ stateFloats, inputWidth }) =>
        sequences * (MOST_STATES * stateFloats + LOG_TOKENS * inputWidth)
      ),
    );
}

export class RecurrentState implements SequenceState {
  /** For each sublayer, fields of the kernels' `Recurrence`. */
  readonly fields: Record<string, number | Deno.PointerValue>[];
  readonly #logs: Rows[];
  readonly #held: Held[];
  /** For each slot that was ever used: how many sequences hold it. */
  readonly #users: number[] = [];
  readonly #unused: number[] = [];
  /** Each of a pass's tokens may be of another sequence, with a replay, marks and a limit of length. */
  readonly #runs = new Int32Array(RUN_FIELDS * (PASS_TOKENS * (3 + MAX_MARKS) + 1));
  #stretches: Stretch[] = [];

  constructor(
    workspace: Workspace,
    private readonly cache: PagedCache,
    private readonly shapes: readonly StateShape[],
    sequences: number,
  ) {
    const sizes = shapes.map(({ stateFloats }) => stateFloats);
    const states = workspace.allocate(4 * sequences * MOST_STATES * sum(sizes));
    this.#logs = shapes.map(({ inputWidth }) =>
      workspace.floats(sequences * LOG_TOKENS * inputWidth)
    );
    this.#held = Array.from({ length: sequences }, () => ({ states: [], logStart: 0 }));
    this.fields = shapes.map(({ inputWidth }, index) => ({
      states: offset(states, 4 * sum(sizes.slice(0, index))),
      state_floats: sum(sizes),
      logs: workspace.hold(this.#logs[index]),
      input_width: inputWidth,
      runs: workspace.hold(this.#runs),
    }));
  }

  keepable(sequence: number, tokens: number): number {
    const saved = this.#stateAt(sequence, tokens).tokens;
    return saved >= this.#held[sequence].logStart ? tokens : saved;
  }

  truncate(sequence: number, tokens: number): void {
    const held = this.#held[sequence];
    this.#keepOnly(held, (state) => state.tokens <= tokens);
    held.logStart = Math.min(held.logStart, tokens);
  }

  fork(from: number, to: number, tokens: number): void {
    this.truncate(to, 0);
    const states = this.#held[from].states.filter((state) => state.tokens <= tokens);
    for (const { slot } of states) this.#users[slot]++;
    const logStart = this.#stateAt(from, tokens).tokens;
    this.#held[to] = { states, logStart };
    for (const index of this.shapes.keys()) {
      for (let position = logStart; position < tokens; position++) {
        this.#logRow(index, to, position).set(this.#logRow(index, from, position));
      }
    }
  }

  /** Plans the runs of the cache's current pass. `wanted` are its tokens that get logits. */
  beginPass(tokens: number, wanted: readonly number[]): void {
    const { sequences, positions } = this.cache;
    const bySequence = Map.groupBy(sequences.subarray(0, tokens).keys(), (row) => sequences[row]);
    this.#stretches = [...bySequence].map(([sequence, { 0: firstRow, length }]) => (
      { sequence, firstRow, start: positions[firstRow], end: positions[firstRow] + length }
    ));
    const runs = this.#stretches.flatMap((stretch) => {
      const count = stretch.end - stretch.start;
      const isDraft = count > 1 && count <= LOG_TOKENS && wanted.includes(stretch.firstRow);
      return this.#plan(stretch, isDraft);
    });
    this.#runs.set([...runs, ...Array(RUN_FIELDS).fill(0)]);
  }

  /** Records a sublayer's input, once its kernel has replayed what the log held. */
  log(index: number, input: Rows): void {
    const width = this.shapes[index].inputWidth;
    for (const { sequence, firstRow, start, end } of this.#stretches) {
      for (let position = Math.max(start, end - LOG_TOKENS); position < end; position++) {
        const at = (firstRow + position - start) * width;
        this.#logRow(index, sequence, position).set(input.subarray(at, at + width));
      }
    }
  }

  /** A draft leaves the state where it starts, and the next pass replays what was accepted. */
  #plan({ sequence, firstRow, start, end }: Stretch, isDraft: boolean): number[] {
    const [held, marks] = [this.#held[sequence], this.cache.marks(sequence)];
    const runs: number[] = [];
    for (let state = held.states.at(-1) ?? EMPTY; state.tokens < end;) {
      const { tokens: first, slot: from } = state;
      const isReplay = first < start;
      const stops = [isReplay ? start : end, first + LOG_TOKENS, ...marks];
      const isKept = isReplay || !isDraft;
      const stop = isKept ? Math.min(...stops.filter((each) => each > first)) : end;
      state = isKept ? this.#save(held, stop, marks) : { ...EMPTY, tokens: end };
      const source = isReplay ? [sequence, first] : [-1, firstRow + first - start];
      runs.push(from, state.slot, ...source, stop - first);
    }
    held.logStart = Math.max(held.logStart, end - LOG_TOKENS);
    return runs;
  }

  /** If the state before it is of no more use, the new one takes its slot. */
  #save(held: Held, tokens: number, marks: readonly number[]): State {
    const saved = { tokens, slot: -1 };
    const spanOf = (state?: State) => Math.floor((state?.tokens ?? NaN) / SPAN_TOKENS);
    const recent = [...held.states, saved]
      .filter((state, at, all) => spanOf(state) !== spanOf(all[at - 1])).slice(-KEPT_SPANS);
    const stays = (state: State) => recent.includes(state) || marks.includes(state.tokens);
    this.#keepOnly(held, stays);
    saved.slot = this.#unused.pop() ?? this.#users.length;
    this.#users[saved.slot] = 1;
    held.states.push(saved);
    return saved;
  }

  #keepOnly(held: Held, stays: (state: State) => boolean): void {
    for (const state of held.states) {
      if (!stays(state) && !--this.#users[state.slot]) this.#unused.push(state.slot);
    }
    held.states = held.states.filter(stays);
  }

  #stateAt(sequence: number, tokens: number): State {
    return this.#held[sequence].states.findLast((state) => state.tokens <= tokens) ?? EMPTY;
  }

  #logRow(index: number, sequence: number, position: number): Rows {
    const width = this.shapes[index].inputWidth;
    const start = (sequence * LOG_TOKENS + position % LOG_TOKENS) * width;
    return this.#logs[index].subarray(start, start + width);
  }
}
