import type { Engine } from "../runtimes/engine.ts";

/** What the pool needs to know of a completion. */
export interface Owner {
  readonly tokens: readonly number[];
  /** If not, it neither takes a prefix from another nor gives one. */
  readonly reusesPrefix: boolean;
  readonly cacheScope?: string;
}

interface Sequence {
  readonly id: number;
  /** What the engine holds for it. */
  tokens: number[];
  owner?: Owner;
  /** That of its latest owner. */
  cacheScope?: string;
  /** Its owner was preempted, and will come back for it unless someone else needs it first. */
  parked: boolean;
}

/** How many of its first tokens `taker` may take over from `giver`. */
export function sharedPrefix(giver: Owner, taker: Owner): number {
  const mayShare = giver.reusesPrefix && taker.reusesPrefix &&
    giver.cacheScope === taker.cacheScope;
  return mayShare ? commonLength(giver.tokens, taker.tokens) : 0;
}

function commonLength(a: readonly number[], b: readonly number[]): number {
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
      const kept = usablePrefix(sequence, owner);
      return tokens.length - 2 * kept + (parked ? 2 * this.engine.contextTokens : 0);
    };
    const sequence = this.#all.filter(({ owner, parked }) => !owner || parked)
      .reduce((best, next) => loss(next) < loss(best) ? next : best);
    this.#cut(sequence, usablePrefix(sequence, owner));
    Object.assign(sequence, { owner, cacheScope: owner.cacheScope, parked: false });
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
  const { tokens, cacheScope, owner: holder } = sequence;
  const length = holder === owner
    ? commonLength(tokens, owner.tokens)
    : sharedPrefix({ tokens, cacheScope, reusesPrefix: holder?.reusesPrefix ?? true }, owner);
  return Math.min(length, owner.tokens.length - 1);
}
