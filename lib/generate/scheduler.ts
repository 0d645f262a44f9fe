// Decides who runs in each step, and with how many tokens. It has no clock, engine or cache.
import type { Completion } from "./completion.ts";
import { sharedPrefix } from "./sequences.ts";

/** Prompt tokens a step: with nobody to delay, beside sequences that decode, and for batch work. */
export const CHUNK_TOKENS = { alone: 256, shared: 64, batch: 32 };
/** After this many steps without batch work, the oldest of it gets a turn of some tokens. */
export const PATIENCE_STEPS = 32;
const TURN_TOKENS = 8;
/** One prompt waits for another to prefill a prefix that they share, if it is at least this long. */
const WORTH_WAITING_TOKENS = 16;

/** Who loses a slot, who gets one, and who is in the step. */
export type Turn = Record<"preempted" | "admitted" | "active", Completion[]>;

export class Scheduler {
  /** All that are unfinished, in order of arrival. */
  readonly queue: Completion[] = [];
  readonly running = new Set<Completion>();
  #starvedSteps = 0;
  #turn?: { owner: Completion; untilGenerated: number };

  constructor(private readonly slots: number) {}

  remove(completion: Completion): void {
    this.queue.splice(this.queue.indexOf(completion), 1);
    this.running.delete(completion);
    if (this.#turn?.owner === completion) this.#turn = undefined;
  }

  /** The queue must not be empty. */
  next(): Turn {
    const { queue, running } = this;
    this.#grantTurn();
    const rank = (each: Completion) => this.#turn?.owner === each ? 0 : isInteractive(each) ? 1 : 2;
    const [preempted, admitted]: Completion[][] = [[], []];
    const waiting = queue.filter((each) => !running.has(each));
    for (const next of waiting.sort((a, b) => rank(a) - rank(b))) {
      if (running.size >= this.slots) {
        const victim = queue.findLast((each) => running.has(each) && rank(each) === 2);
        if (!victim || rank(next) === 2) break;
        running.delete(victim);
        preempted.push(victim);
      }
      running.add(next);
      admitted.push(next);
    }
    const seated = queue.filter((each) => running.has(each));
    const urgent = seated.filter((each) => rank(each) < 2);
    const active = urgent.length ? urgent : seated;
    const starving = active.every(isInteractive) && !queue.every(isInteractive);
    this.#starvedSteps = starving ? this.#starvedSteps + 1 : 0;
    return { preempted, admitted, active };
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
    !each.reusesPrefix ||
    !prompts.slice(0, index).some(({ tokens }) =>
      sharedPrefix(tokens, each.tokens) >= heldTokens(each) + WORTH_WAITING_TOKENS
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
