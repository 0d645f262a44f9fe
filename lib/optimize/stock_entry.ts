// The stock file in a run: a trial on its fastest engine, and beside it the peer, on llama.cpp.
import type { Entrant } from "../measure/race.ts";
import type { Measured } from "../measure/rows.ts";
import type { Candidate } from "./candidates.ts";
import type { Tuning } from "./forecaster.ts";
import type { Trial } from "./trials.ts";

export class StockEntry {
  /** Scoring on llama.cpp is slow, so the peer is only timed, in the races, unless it can win. */
  #peerTrial?: Trial;
  #peerTiming?: Measured;

  /** @param onLlamaCpp Absent if it does not fit in memory there. */
  constructor(public trial: Trial, private onLlamaCpp?: { candidate: Candidate; tuning: Tuning }) {}

  get trials(): Trial[] {
    return [this.trial, this.#peerTrial ?? []].flat();
  }

  /** Unless it was tried in full, it has the quality of the same file on the other engine. */
  get peer(): Trial | undefined {
    const timing = this.#peerTiming;
    return this.#peerTrial ??
      (timing && { ...this.trial, ...this.onLlamaCpp, timing, replay: undefined });
  }

  /** The peer's place in a race, if no trial stands for it. */
  get guest(): Entrant | undefined {
    if (this.#peerTrial || !this.onLlamaCpp) return undefined;
    const { variant, timing } = this.trial;
    // llama.cpp holds the file and a repacked copy.
    const memoryBytes = timing.peak_memory_bytes + variant.bytes;
    return { variant, settings: this.onLlamaCpp.tuning.settings, memoryBytes };
  }

  set guestTiming(timing: Measured) {
    this.#peerTiming = timing;
  }

  get isPeerFaster(): boolean {
    return (this.peer?.timing.decode_ms_per_token ?? Infinity) <
      this.trial.timing.decode_ms_per_token;
  }

  /** Makes the peer a trial like any other, and the yardstick if it is the faster. */
  async tryPeer(
    attempt: (candidate: Candidate, expectedLoss: number, tuning: Tuning) => Promise<Trial>,
  ): Promise<Trial> {
    const { candidate, tuning } = this.onLlamaCpp!;
    if (!this.#peerTrial) {
      this.#peerTrial = await attempt(candidate, this.trial.expectedLoss, tuning);
      this.#peerTrial.timing = this.#peerTiming ?? this.#peerTrial.timing;
    }
    if (this.isPeerFaster) this.trial = this.#peerTrial;
    return this.#peerTrial;
  }
}
