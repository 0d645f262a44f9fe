// The rows that a decoder learns from, in the order of its steps.
import { InputError } from "../../base/errors.ts";
import { warnOnce } from "../../base/progress.ts";
import { mean } from "../../math/stats.ts";
import type { Example } from "../../model/examples.ts";
import type { Shape } from "../../model/transformer.ts";
import type { Course } from "../course.ts";
import { shuffledBatches } from "../network/loop.ts";
import { maxRowTokens, type Row, type RowEncoder, rowTokens } from "./rows.ts";

/** A step takes about so many tokens, in no fewer or more rows than these. */
const STEP = { tokens: 512, leastRows: 4, mostRows: 16 };
/** With few rows, steps are made smaller until an epoch has this many. */
const LEAST_EPOCH_STEPS = 40;
/** A pass takes this many tokens at most, unless one row has more. */
const PASS_TOKENS = 640;
const SAMPLED_ROWS = 256;
const NAMED_LINES = 5;

export class Batches {
  readonly examples: Example[];
  readonly stepRows: number;
  /** On average. */
  readonly stepTokens: number;
  readonly passTokens: number;
  readonly #indices: (step: number) => number[];

  constructor(readonly encoder: RowEncoder, { training, seed }: Course, shape: Shape) {
    const limit = maxRowTokens(shape);
    const fitting = keeping(training, (row) => encoder.fits(row), "do not fit the schema");
    this.examples = keeping(
      fitting,
      (row) => encoder.tokensOr(limit, row) === limit,
      `are over ${limit} tokens long`,
    );
    this.passTokens = this.examples
      .reduce((most, row) => encoder.tokensOr(most, row), PASS_TOKENS);
    const meanTokens = mean(this.first(SAMPLED_ROWS).map(rowTokens));
    const wanted = Math.min(STEP.tokens / meanTokens, this.examples.length / LEAST_EPOCH_STEPS);
    this.stepRows = Math.max(STEP.leastRows, Math.min(STEP.mostRows, Math.round(wanted)));
    this.stepTokens = this.stepRows * meanTokens;
    this.#indices = shuffledBatches(this.examples.length, this.stepRows, seed);
  }

  get epochSteps(): number {
    return Math.ceil(this.examples.length / this.stepRows);
  }

  first(count: number): Row[] {
    return this.examples.slice(0, count).map((example) => this.encoder.encode(example));
  }

  /** Steps count on through all stages, so that a later stage first sees the rows that are new. */
  at(step: number): (Row & { index: number })[] {
    return this.#indices(step)
      .map((index) => ({ index, ...this.encoder.encode(this.examples[index]) }));
  }

  /** The rows of as many steps from `step` on as hold about so many tokens. None comes twice. */
  sample(step: number, tokens: number): Row[] {
    const steps = Array.from({ length: Math.ceil(tokens / this.stepTokens) }, (_, at) => step + at);
    return [...new Map(steps.flatMap((at) => this.at(at)).map((row) => [row.index, row])).values()];
  }

  /** Splits rows into groups that each fit one pass of the network, or have only one row. */
  passes<R extends Row>(rows: readonly R[], tokens = this.passTokens): R[][] {
    const passes: R[][] = [];
    let room = 0;
    for (const row of rows) {
      if (rowTokens(row) > room) [passes[passes.length], room] = [[], tokens];
      passes.at(-1)!.push(row);
      room -= rowTokens(row);
    }
    return passes;
  }
}

function keeping(rows: Example[], keeps: (row: Example) => boolean, fault: string): Example[] {
  const { kept = [], left = [] } = Object.groupBy(rows, (row) => keeps(row) ? "kept" : "left");
  if (!kept.length) throw new InputError(`All ${rows.length} rows to train on ${fault}`);
  if (!left.length) return kept;
  const lines = left.map(({ line }) => line).sort((a, b) => a - b).slice(0, NAMED_LINES);
  const more = left.length > lines.length ? " and more" : "";
  warnOnce(`Not training on ${left.length} rows that ${fault}: line ${lines.join(", ")}${more}`);
  return kept;
}
