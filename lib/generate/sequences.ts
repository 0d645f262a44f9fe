import type { Engine } from "../runtimes/engine.ts";

/** What the pool needs to know of a completion. */
interface Owner {
  readonly tokens: readonly number[];
  readonly reusesPrefix: boolean;
}

interface Sequence {
  readonly id: number;
  /** What the engine holds for it. */
  tokens: number[];
  owner?: Owner;
  /** Its owner was preempted, and will come back for it unless someone else needs it first. */
  parked: boolean;
}

export function sharedPrefix(a: readonly number[], b: readonly number[]): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

/** Lends the engine's sequences to completions, and keeps what they leave behind as a prefix cache. */
export class SequencePool {
  readonly #all: Sequence[];

  constructor(private readonly engine: Engine) {
    this.#all = Array.from(
      { length: engine.sequences },
      (_, id) => ({ id, tokens: [], parked: false }),
    );
  }

  /** The sequence of a completion that has one. */
  of(owner: Owner): Sequence {
    return this.#all.find((sequence) => sequence.owner === owner)!;
  }

  /** Gives a completion the sequence whose contents are the least loss. */
  acquire(owner: Owner): void {
    const loss = (sequence: Sequence) => {
      if (sequence.owner === owner) return -Infinity;
      const { tokens, parked } = sequence;
      const kept = owner.reusesPrefix ? sharedPrefix(tokens, owner.tokens) : 0;
      return tokens.length - 2 * kept + (parked ? 2 * this.engine.contextTokens : 0);
    };
    const sequence = this.#all.filter(({ owner, parked }) => !owner || parked)
      .reduce((best, next) => loss(next) < loss(best) ? next : best);
    const reusable = owner.reusesPrefix || sequence.owner === owner;
    this.#cut(sequence, reusable ? usablePrefix(sequence, owner) : 0);
    Object.assign(sequence, { owner, parked: false });
  }

  /** Takes over a longer prefix from any other sequence. */
  borrowPrefix(owner: Owner): void {
    const own = this.of(owner);
    if (!owner.reusesPrefix || own.tokens.length + 1 === owner.tokens.length) return;
    for (const donor of this.#all) {
      const length = usablePrefix(donor, owner);
      if (length <= own.tokens.length) continue;
      this.engine.fork(donor.id, own.id, length);
      own.tokens = donor.tokens.slice(0, length);
    }
  }

  /** Takes back what an owner's sequence holds beyond its tokens, which have changed. */
  rewind(owner: Owner): void {
    const sequence = this.of(owner);
    this.#cut(sequence, usablePrefix(sequence, owner));
  }

  park(owner: Owner): void {
    this.of(owner).parked = true;
  }

  release(owner: Owner): void {
    const sequence = this.#all.find((sequence) => sequence.owner === owner);
    if (!sequence) return;
    Object.assign(sequence, { owner: undefined, parked: false });
    if (!owner.reusesPrefix) this.#cut(sequence, 0);
  }

  /** Records what the engine took in, and takes back the last `rejected` tokens of it. */
  extend(owner: Owner, fed: readonly number[], rejected = 0): void {
    const sequence = this.of(owner);
    this.#cut(sequence, sequence.tokens.push(...fed) - rejected);
  }

  #cut(sequence: Sequence, tokens: number): void {
    if (tokens >= sequence.tokens.length) return;
    this.engine.truncate(sequence.id, tokens);
    sequence.tokens.length = tokens;
  }
}

/** The last token must always be fed, since its logits are not kept. */
function usablePrefix(sequence: Sequence, owner: Owner): number {
  return Math.min(sharedPrefix(sequence.tokens, owner.tokens), owner.tokens.length - 1);
}
