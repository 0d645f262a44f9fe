// Decides who runs in each step, and with how many tokens. It has no clock, engine or cache.
import { sum } from "../math/stats.ts";
import type { Engine } from "../runtimes/engine.ts";
import type { Completion } from "./completion.ts";
import { neededTokens, sharedPrefix } from "./sequences.ts";

/** Prompt tokens a step: with nobody to delay, beside sequences that decode, and for batch work. */
export const CHUNK_TOKENS = { alone: 256, shared: 64, batch: 32 };
/** After this many steps without batch work, the oldest of it gets a turn of some tokens. */
export const PATIENCE_STEPS = 32;
const TURN_TOKENS = 8;
/** One prompt waits for another to prefill a prefix that they share, if it is at least this long. */
const WORTH_WAITING_TOKENS = 16;

const [IN_TURN, INTERACTIVE, BATCH] = [0, 1, 2];
type Rank = (each: Completion) => number;

/** Who loses a slot, who gets one, and who is in the step. */
export type Turn = Record<"preempted" | "admitted" | "active", Completion[]>;

type Room = Pick<Engine, "sequences" | "contextTokens" | "cacheTokens">;

export class Scheduler {
  /** All that are unfinished, in order of arrival. */
  readonly queue: Completion[] = [];
  readonly running = new Set<Completion>();
  #starvedSteps = 0;
  #turn?: { owner: Completion; untilGenerated: number };
  #loan?: { lender: Completion; atRow: number };

  constructor(private readonly slots: number, private readonly room: Room) {}

  remove(completion: Completion): void {
    this.queue.splice(this.queue.indexOf(completion), 1);
    this.running.delete(completion);
    if (this.#turn?.owner === completion) this.#turn = undefined;
    if (this.#loan?.lender === completion) this.#loan = undefined;
  }

  /** The queue must not be empty. */
  next(): Turn {
    const { queue, running } = this;
    this.#grantTurn();
    const rank: Rank = (each) =>
      this.#turn?.owner === each ? IN_TURN : isInteractive(each) ? INTERACTIVE : BATCH;
    const before = new Set(running);
    this.#fillSlots(rank);
    // Without a spare sequence no slot is lent, since its holder would lose its cache each time.
    if (this.room.sequences > this.slots) this.#lendSlot(rank);
    this.#fitCache(rank, before);
    const preempted = [...before].filter((each) => !running.has(each));
    const admitted = [...running].filter((each) => !before.has(each));
    const seated = queue.filter((each) => running.has(each));
    const urgent = seated.filter((each) => rank(each) < BATCH);
    const active = urgent.length ? urgent : seated;
    const starving = active.every(isInteractive) && !queue.every(isInteractive);
    this.#starvedSteps = starving ? this.#starvedSteps + 1 : 0;
    return { preempted, admitted, active };
  }

  /** Within a rank, the request with the fewest slots goes first, and one with none may take one. */
  #fillSlots(rank: Rank): void {
    const { queue, running } = this;
    const waiting = queue.filter((each) => !running.has(each));
    while (waiting.length) {
      const slotsOf = this.#slotsByRequest();
      const claim = (each: Completion) => each === this.#loan?.lender ? -1 : slotsOf(each);
      const next = waiting.reduce((best, each) =>
        (rank(each) - rank(best) || claim(each) - claim(best)) < 0 ? each : best
      );
      if (running.size >= this.slots) {
        const victim = this.#victim((each) => rank(each) === BATCH && rank(next) < BATCH) ??
          this.#victim((each) => rank(each) === rank(next) && !slotsOf(next) && slotsOf(each) > 1);
        if (!victim) break;
        running.delete(victim);
      }
      running.add(next);
      waiting.splice(waiting.indexOf(next), 1);
    }
  }

  /** A brief completion borrows a long one's slot, which must advance before the next loan. */
  #lendSlot(rank: Rank): void {
    const { queue, running } = this;
    if (this.#loan && this.#loan.lender.nextRow === this.#loan.atRow) return;
    this.#loan = undefined;
    const guest = queue.find((each) => !running.has(each) && isInteractive(each) && isBrief(each));
    const lender = guest && this.#victim((each) => rank(each) === INTERACTIVE && !isBrief(each));
    if (!lender) return;
    running.delete(lender);
    running.add(guest);
    this.#loan = { lender, atRow: lender.nextRow };
  }

  /**
   * Where they would overfill the cache, batch work waits first, then those that have only just got
   * a slot, and then the newest. So a newcomer takes no cache from its own kind, and none is passed
   * over for ever.
   */
  #fitCache(rank: Rank, before: Set<Completion>): void {
    const { running, room: { cacheTokens = Infinity, contextTokens } } = this;
    const needs = (each: Completion) => neededTokens(each, contextTokens);
    let excess = sum([...running].map(needs)) - cacheTokens;
    if (excess <= 0) return;
    const order = (each: Completion) => [+(rank(each) === BATCH), +!before.has(each), rank(each)];
    const seated = this.queue.filter((each) => running.has(each))
      .sort((a, b) => order(a).map((key, at) => key - order(b)[at]).find(Boolean) ?? 0);
    while (excess > 0) {
      const victim = seated.pop()!;
      running.delete(victim);
      excess -= needs(victim);
    }
  }

  /** The newest of the request with the most slots, among those that may lose theirs. */
  #victim(mayLose: (each: Completion) => boolean): Completion | undefined {
    const slotsOf = this.#slotsByRequest();
    return this.queue.filter((each) => this.running.has(each) && mayLose(each))
      .sort((a, b) => slotsOf(a) - slotsOf(b)).at(-1);
  }

  #slotsByRequest(): (each: Completion) => number {
    const held = Map.groupBy(this.running, ({ options }) => options.requestId);
    return ({ options }) => held.get(options.requestId)?.length ?? 0;
  }

  #grantTurn(): void {
    const turn = this.#turn;
    if (turn && turn.owner.generated >= turn.untilGenerated) this.#turn = undefined;
    if (this.#turn || this.#starvedSteps < PATIENCE_STEPS) return;
    const owner = this.queue.find((each) => !isInteractive(each));
    if (owner) this.#turn = { owner, untilGenerated: owner.generated + TURN_TOKENS };
  }
}

/**
 * One token for each that decodes. The shortest prompt and the oldest share one chunk, since thin
 * slices would be slow.
 */
export function allotTokens(
  active: readonly Completion[],
  heldTokens: (completion: Completion) => number,
  stepTokens: number,
): Map<Completion, number> {
  const unfed = (each: Completion) => each.tokens.length - heldTokens(each);
  const shares = new Map(active.filter((each) => unfed(each) === 1).map((each) => [each, 1]));
  const prompts = active.filter((each) => !shares.has(each));
  const ready = prompts.filter((each, index) =>
    !prompts.slice(0, index).some((earlier) =>
      sharedPrefix(earlier, each) >= heldTokens(each) + WORTH_WAITING_TOKENS
    )
  );
  const shortest = ready.toSorted((a, b) => unfed(a) - unfed(b));
  const leaders = [...new Set([shortest[0], ready[0], ...shortest])].slice(0, ready.length && 2);
  const isShared = shares.size || leaders.length > 1;
  const chunk = CHUNK_TOKENS[prompts.some(isInteractive) ? isShared ? "shared" : "alone" : "batch"];
  // A scored prompt has a row of logits for each token, which is much memory.
  const limit = leaders.some(({ scoresPrompt }) => scoresPrompt) ? CHUNK_TOKENS.shared : chunk;
  let room = Math.min(chunk, limit, stepTokens - shares.size);
  for (const [index, leader] of leaders.entries()) {
    const tokens = Math.min(unfed(leader), Math.ceil(room / (leaders.length - index)));
    if (tokens) shares.set(leader, tokens);
    room -= tokens;
  }
  return shares;
}

function isInteractive({ priority }: Completion): boolean {
  return priority === "interactive";
}

/** It is over within a few steps. */
function isBrief({ options: { prompt, maxTokens } }: Completion): boolean {
  return prompt.length <= CHUNK_TOKENS.shared && maxTokens <= TURN_TOKENS;
}
