const BINS = 10;
/** A drafter's own figure counts for as much as this many outcomes. */
const PRIOR_OUTCOMES = 4;
/** Each outcome leaves this much of the weight of those before it. */
const MEMORY = 0.98;
/** Of a `Correction`: what each step leaves of the past, and the hits that it starts with. */
const [STEP_MEMORY, PRIOR_HITS] = [0.9, 4];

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

/** One answer's recent hits over those that were foreseen, since a text can turn hard at once. */
export class Correction {
  #hits = 0;
  #foreseen = 0;

  /** A step has passed. With no guesses the factor returns to 1, so that they are tried again. */
  age(): void {
    this.#hits *= STEP_MEMORY;
    this.#foreseen *= STEP_MEMORY;
  }

  add(probability: number, isHit: boolean): void {
    this.#hits += Number(isHit);
    this.#foreseen += probability;
  }

  get factor(): number {
    return Math.min(1, (this.#hits + PRIOR_HITS) / (this.#foreseen + PRIOR_HITS));
  }
}
