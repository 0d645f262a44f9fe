const BINS = 10;
/** A drafter's own figure counts for as much as this many outcomes. */
const PRIOR_OUTCOMES = 4;
/** Each outcome leaves this much of the weight of those before it. */
const MEMORY = 0.98;

/** A share of recent guesses that were right. */
export class HitRate {
  #hits = 0;
  #outcomes = 0;

  add(isHit: boolean): void {
    this.#hits = MEMORY * this.#hits + Number(isHit);
    this.#outcomes = MEMORY * this.#outcomes + 1;
  }

  estimate(prior: number): number {
    return (this.#hits + PRIOR_OUTCOMES * prior) / (this.#outcomes + PRIOR_OUTCOMES);
  }
}

/** How often one drafter's guesses prove right: in all, and at each level of its confidence. */
export class Acceptance {
  readonly overall = new HitRate();
  readonly #bins = Array.from({ length: BINS + 1 }, () => new HitRate());

  add(confidence: number, isHit: boolean): void {
    this.overall.add(isHit);
    this.#bins[Math.floor(confidence * BINS)].add(isHit);
  }

  probability(confidence: number): number {
    return this.#bins[Math.floor(confidence * BINS)].estimate(confidence);
  }
}
