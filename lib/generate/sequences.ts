import type { Engine } from "../runtimes/engine.ts";

/** A sequence may lose this many tokens to save a copy. The cue for an answer is shorter. */
const SPARE_TOKENS = 16;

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
  /** How many tokens its latest owner came with. */
  promptTokens: number;
  /** How many sequences had been released when it last was. */
  releasedAt: number;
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
  #releases = 0;

  constructor(private readonly engine: Engine) {
    this.#all = Array.from(
      { length: engine.sequences },
      (_, id) => ({ id, tokens: [], promptTokens: 0, releasedAt: 0, parked: false }),
    );
  }

  /** The sequence of a completion that has one. */
  of(owner: Owner): Sequence {
    return this.#all.find((sequence) => sequence.owner === owner)!;
  }

  /**
   * Gives a completion the sequence of its conversation's last turn, or else the one that is least
   * likely to be missed. Sharing a system prompt is no reason to take another conversation's.
   */
  acquire(owner: Owner): void {
    const cost = (sequence: Sequence): [rank: number, within: number] => {
      const { tokens: { length }, promptTokens, releasedAt } = sequence;
      const kept = usablePrefix(sequence, owner);
      if (sequence.owner === owner) return [0, 0];
      if (sequence.parked) return [5, length - 2 * kept];
      if (kept && kept >= Math.min(length, promptTokens - 1)) return [1, -kept];
      if (!length) return [2, 0];
      return kept && length - kept <= SPARE_TOKENS ? [3, -kept] : [4, releasedAt];
    };
    const [{ sequence }] = this.#all.filter(({ owner, parked }) => !owner || parked)
      .map((sequence) => ({ sequence, cost: cost(sequence) }))
      .sort(({ cost: a }, { cost: b }) => a[0] - b[0] || a[1] - b[1]);
    this.#cut(sequence, usablePrefix(sequence, owner));
    const { cacheScope, tokens: { length: promptTokens } } = owner;
    Object.assign(sequence, { owner, cacheScope, promptTokens, parked: false });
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
    Object.assign(sequence, { owner: undefined, parked: false, releasedAt: ++this.#releases });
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
