// When to change threads or variant. It has no clock and no host: readings go in, decisions out.
import { formatBytes } from "../../base/units.ts";

/** Readings in a row that must call for the same move: away from the choice, and back to it. */
const [DOWN_READINGS, UP_READINGS] = [3, 10];
/** Readings that a move back must last, or the next one waits twice as long. */
const STABLE_READINGS = 60;
const MAX_PATIENCE = 64;
/** With no limit given, the budget is this many times the latency of a calm host. */
const SLACK = 1.25;
/** A move must promise this share of the present latency or less. A move back, of the limit. */
const MARGIN = 0.85;
/** Another process that fights our threads for a core gets at least about half of it. */
const BUSY_CORE = 0.35;
const RESERVE_BYTES = 128 * 2 ** 20;

/** A built variant within the quality limits, as it was measured. */
export interface VariantCost {
  threads: number;
  latencyMs?: number;
  memoryBytes?: number;
}

export interface LoadReading {
  usableThreads: number;
  /** CPUs' worth of time that other processes took. */
  otherCpus: number;
  availableBytes: number;
  /** Whether the model ran at all. */
  active: boolean;
  /** The median step of one sequence, if there were enough of those. */
  latencyMs?: number;
}

export interface Position {
  /** Into the candidates. */
  index: number;
  threads: number;
}

interface Move extends Position {
  reason: string;
  /** Towards the choice. */
  up: boolean;
  /** It takes back a move that made things worse. */
  undo?: boolean;
}

export class Adaptation {
  position: Position;
  #wanted?: Move;
  #streak = 0;
  #readings = 0;
  #patience = { up: 1, down: 1 };
  #calmMs?: number;
  #recentMs: number[] = [];
  #last?: { move: Move; from: Position; beforeMs?: number; forced: boolean };

  /** The first candidate is the choice, and the rest follow in order of preference. */
  constructor(
    private readonly candidates: readonly VariantCost[],
    private readonly limitMs?: number,
    threads = candidates[0].threads,
  ) {
    this.position = { index: 0, threads };
  }

  /** A move, once enough readings in a row call for it. Call `moved` when it has been made. */
  observe(reading: LoadReading): Move | undefined {
    this.#readings++;
    if (reading.latencyMs !== undefined) {
      this.#recentMs = [...this.#recentMs, reading.latencyMs].slice(-DOWN_READINGS);
      const { index, threads } = this.position;
      const isCalm = reading.otherCpus < BUSY_CORE && !index &&
        threads === this.candidates[0].threads;
      if (isCalm) this.#calmMs = Math.min(this.#calmMs ?? Infinity, reading.latencyMs);
    }
    const move = this.#undo(reading) ?? this.#forMemory(reading) ?? this.#forCores(reading) ??
      this.#forLatency(reading);
    const same = move?.index === this.#wanted?.index && move?.threads === this.#wanted?.threads;
    [this.#wanted, this.#streak] = [move, same ? this.#streak + 1 : 1];
    if (!move) return undefined;
    const needed = move.up
      ? UP_READINGS * this.#patience.up
      : DOWN_READINGS * (this.#isForced(reading) ? 1 : this.#patience.down);
    if (!move.undo && this.#streak < needed) return undefined;
    this.#streak = 0;
    return move;
  }

  moved(move: Move, reading: LoadReading): void {
    const double = (key: "up" | "down") =>
      this.#patience[key] = Math.min(MAX_PATIENCE, 2 * this.#patience[key]);
    if (move.undo) this.#patience.down = Math.min(MAX_PATIENCE, 8 * this.#patience.down);
    else if (this.#last?.move.up && !move.up && this.#readings < STABLE_READINGS) double("up");
    else if (this.#readings >= STABLE_READINGS * this.#patience.up) this.#patience.up = 1;
    const [from, beforeMs] = [this.position, this.#medianMs()];
    this.#last = { move, from, beforeMs, forced: this.#isForced(reading) };
    this.position = { index: move.index, threads: move.threads };
    [this.#readings, this.#recentMs, this.#wanted] = [0, [], undefined];
  }

  #isForced({ usableThreads, availableBytes }: LoadReading): boolean {
    return usableThreads < this.position.threads || availableBytes < RESERVE_BYTES;
  }

  #medianMs(): number | undefined {
    if (this.#recentMs.length < DOWN_READINGS) return undefined;
    return this.#recentMs.toSorted((a, b) => a - b)[DOWN_READINGS >> 1];
  }

  /** Each move that was made for speed is judged once, by the first readings after it. */
  #undo(reading: LoadReading): Move | undefined {
    const [last, afterMs] = [this.#last, this.#medianMs()];
    if (last?.beforeMs === undefined || afterMs === undefined) return undefined;
    const { beforeMs, move, from, forced } = last;
    last.beforeMs = undefined;
    if (move.up || move.undo || forced || this.#isForced(reading)) return undefined;
    if (afterMs * MARGIN < beforeMs) return undefined;
    const reason = `The last change made a token take ${ms(afterMs)}, against ${ms(beforeMs)}`;
    return { ...from, reason, up: false, undo: true };
  }

  #forMemory({ availableBytes }: LoadReading): Move | undefined {
    if (availableBytes >= RESERVE_BYTES) return undefined;
    const size = (index: number) => this.candidates[index].memoryBytes ?? Infinity;
    const now = size(this.position.index);
    const smaller = [...this.candidates.keys()].filter((index) => size(index) < MARGIN * now);
    if (!smaller.length) return undefined;
    const index = smaller.find((index) => now - size(index) + availableBytes >= RESERVE_BYTES) ??
      smaller.reduce((best, index) => size(index) < size(best) ? index : best);
    return this.#to(index, `Only ${formatBytes(availableBytes)} of memory is free`);
  }

  #forCores({ usableThreads, otherCpus, active, latencyMs }: LoadReading): Move | undefined {
    const { index, threads } = this.position;
    const { threads: most, latencyMs: measuredMs } = this.candidates[index];
    if (usableThreads < threads) {
      const reason = `The usable cores fell to ${usableThreads}`;
      return { index, threads: usableThreads, reason, up: false };
    }
    const free = Math.max(1, Math.min(most, usableThreads - Math.ceil(otherCpus - BUSY_CORE)));
    if (free > threads) return { index, threads: free, reason: `${free} cores are free`, up: true };
    const budgetMs = this.limitMs ?? SLACK * (this.#calmMs ?? measuredMs ?? 0);
    if (free === threads || !active || (latencyMs ?? Infinity) <= budgetMs) return undefined;
    const slow = latencyMs === undefined ? "" : `, and a token takes ${ms(latencyMs)}`;
    const reason = `Other processes take ${otherCpus.toFixed(1)} of ${usableThreads} cores${slow}`;
    return { index, threads: free, reason, up: false };
  }

  /** Every variant is taken to be slowed as much as the one that is running. */
  #forLatency({ latencyMs, availableBytes }: LoadReading): Move | undefined {
    const { index: now } = this.position;
    const measured = (index: number) => this.candidates[index].latencyMs ?? NaN;
    const slowdown = (latencyMs ?? NaN) / measured(now);
    const expected = (index: number) => slowdown * measured(index);
    // The next variant loads while the present one still serves.
    const loadable = [...this.candidates.keys()].filter((index) =>
      (this.candidates[index].memoryBytes ?? 0) + RESERVE_BYTES <= availableBytes
    );
    const { limitMs = Infinity } = this;
    if (latencyMs !== undefined && latencyMs > limitMs) {
      const faster = loadable.filter((index) => expected(index) <= MARGIN * latencyMs);
      if (!faster.length) return undefined;
      const index = faster.find((index) => expected(index) <= limitMs) ??
        faster.reduce((best, index) => expected(index) < expected(best) ? index : best);
      return this.#to(index, `A token takes ${ms(latencyMs)}, over the limit of ${ms(limitMs)}`);
    }
    const index = loadable.find((index) =>
      index < now && (expected(index) <= MARGIN * limitMs || slowdown <= 1)
    );
    return index === undefined ? undefined : this.#to(index, "A better variant fits the budget");
  }

  #to(index: number, reason: string): Move {
    const { index: now, threads } = this.position;
    const { threads: most } = this.candidates[index];
    const held = threads < this.candidates[now].threads;
    return { index, threads: held ? Math.min(threads, most) : most, reason, up: index < now };
  }
}

function ms(value: number): string {
  return `${value.toFixed(1)} ms`;
}
