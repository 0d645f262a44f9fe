import { type Engine, keepable, REWIND_TOKENS } from "../runtimes/engine.ts";

/** A sequence may lose this many tokens to save a copy. The cue for an answer is shorter. */
const SPARE_TOKENS = 16;

/** What the pool needs to know of a completion. */
export interface Owner {
  readonly tokens: readonly number[];
  /** If not, it neither takes a prefix from another nor gives one. */
  readonly reusesPrefix: boolean;
  readonly cacheScope?: string;
  /** Another turn is likely to follow, as it does for an agent that has tools. */
  readonly mayGoOn?: boolean;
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
  /** Where a prompt left another that could not be cut back so far. Later ones may leave there too. */
  branchTokens: number;
  /** How many of its tokens are likely to be wanted again, as those are that have been reused. */
  wantedTokens: number;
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

/** The room in the cache that an owner needs while it runs, with that for a draft. */
export function neededTokens({ tokens }: Owner, contextTokens: number): number {
  return Math.min(contextTokens, tokens.length + REWIND_TOKENS);
}

/** Lends the engine's sequences to completions, and keeps what they leave behind as a prefix cache. */
export class SequencePool {
  readonly #all: Sequence[];
  #releases = 0;

  constructor(private readonly engine: Engine) {
    this.#all = Array.from(
      { length: engine.sequences },
      (_, id) => ({
        id,
        tokens: [],
        promptTokens: 0,
        branchTokens: 0,
        wantedTokens: 0,
        releasedAt: 0,
        parked: false,
      }),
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
      const common = usablePrefix(sequence, owner);
      const kept = this.#keepable(sequence, common);
      if (sequence.owner === owner) return [0, 0];
      if (sequence.parked) return [5, length - 2 * kept];
      if (common && common >= Math.min(length, promptTokens - 1)) return [1, -kept];
      if (!length) return [2, 0];
      return kept && length - common <= SPARE_TOKENS ? [3, -kept] : [4, releasedAt];
    };
    const [{ sequence }] = this.#all.filter(({ owner, parked }) => !owner || parked)
      .map((sequence) => ({ sequence, cost: cost(sequence) }))
      .sort(({ cost: a }, { cost: b }) => a[0] - b[0] || a[1] - b[1]);
    const resumes = sequence.owner === owner;
    const lost = this.#all.map((each) => usablePrefix(each, owner))
      .filter((common, id) => common > this.#keepable(this.#all[id], common));
    this.#cut(sequence, usablePrefix(sequence, owner));
    if (lost.length) sequence.branchTokens = Math.max(...lost);
    const { cacheScope, tokens: { length: promptTokens } } = owner;
    Object.assign(sequence, { owner, cacheScope, promptTokens, parked: false });
    if (!resumes) this.#noteReuse(sequence, owner);
    this.#mark(sequence);
  }

  /** Before a step: takes over a longer prefix from any other sequence, and makes room to go on. */
  borrowPrefix(owner: Owner): void {
    const own = this.of(owner);
    const mayGain = owner.reusesPrefix && own.tokens.length + 1 < owner.tokens.length;
    for (const donor of mayGain ? this.#all : []) {
      const length = this.#keepable(donor, usablePrefix(donor, owner));
      if (length <= own.tokens.length) continue;
      this.engine.fork(donor.id, own.id, length);
      own.tokens = donor.tokens.slice(0, length);
      if (own.branchTokens <= length) own.branchTokens = Math.min(donor.branchTokens, length);
      this.#noteReuse(own, owner);
      this.#mark(own);
    }
    this.#makeRoom();
  }

  /** Takes back what an owner's sequence holds beyond its tokens, which have changed. Makes room too. */
  rewind(owner: Owner): void {
    const sequence = this.of(owner);
    this.#cut(sequence, usablePrefix(sequence, owner));
    this.#makeRoom();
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

  /** For an idle pool: frees the prefixes that are unlikely to be wanted again, or all of them. */
  rest(freesAll: boolean): void {
    if (!this.engine.rest) return;
    for (const sequence of this.#all) {
      if (!sequence.owner) this.#cut(sequence, freesAll ? 0 : sequence.wantedTokens);
    }
    this.engine.rest();
  }

  /** A prompt that is mostly reused belongs to a conversation, all of which is wanted. */
  #noteReuse(sequence: Sequence, { tokens, mayGoOn }: Owner): void {
    const reused = sequence.tokens.length;
    sequence.wantedTokens = mayGoOn || 2 * reused > tokens.length ? Infinity : reused;
  }

  /** Sequences in use need room to grow. The others give it, from the one used longest ago. */
  #makeRoom(): void {
    const { cacheTokens = Infinity, contextTokens } = this.engine;
    let excess = -cacheTokens;
    for (const { owner, parked, tokens } of this.#all) {
      excess += owner && !parked ? neededTokens(owner, contextTokens) : tokens.length;
    }
    if (excess <= 0) return;
    const unused = this.#all.filter(({ owner, parked }) => !owner || parked)
      .sort((a, b) => +a.parked - +b.parked || a.releasedAt - b.releasedAt);
    for (const sequence of unused) {
      const { length } = sequence.tokens;
      this.#cut(sequence, Math.max(0, length - excess));
      excess -= length - sequence.tokens.length;
    }
  }

  /** The next turn of a chat often differs from this one's prompt in its last few tokens. */
  #mark({ id, branchTokens, promptTokens }: Sequence): void {
    this.engine.mark?.(id, [branchTokens, promptTokens - SPARE_TOKENS].filter((at) => at > 0));
  }

  #keepable({ id }: Sequence, tokens: number): number {
    return keepable(this.engine, id, tokens);
  }

  /** It keeps fewer tokens where the engine cannot go back to just so many. */
  #cut(sequence: Sequence, tokens: number): void {
    if (tokens >= sequence.tokens.length) return;
    tokens = this.#keepable(sequence, tokens);
    if (tokens < sequence.branchTokens) sequence.branchTokens = 0;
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
