/** Tells what still fits in a limit on time, and learns from each step how far estimates are off. */
export class Deadline {
  #startS: number;
  #estimatedS = 0;
  #spentS = 0;

  constructor(private limitS = Infinity, private nowS = () => performance.now() / 1000) {
    this.#startS = nowS();
  }

  get elapsedS(): number {
    return this.nowS() - this.#startS;
  }

  get leftS(): number {
    return Math.max(0, this.limitS - this.elapsedS);
  }

  allows(estimateS: number): boolean {
    // A step that was found in the cache says nothing of the pace, so only slowness is learned.
    return estimateS * Math.max(1, this.#spentS / this.#estimatedS || 1) <= this.leftS;
  }

  async spend<T>(estimateS: number, step: () => Promise<T>): Promise<T> {
    const beforeS = this.nowS();
    const result = await step();
    this.#estimatedS += estimateS;
    this.#spentS += this.nowS() - beforeS;
    return result;
  }
}
