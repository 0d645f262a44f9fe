// From a start model and a course to a series of decoders: train, then cut and heal, again and again.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { deserialize, serialize } from "node:v8";
import { writeAtomically } from "../../base/atomic.ts";
import { digest } from "../../base/files.ts";
import { note, progress } from "../../base/progress.ts";
import { formatPercent } from "../../base/units.ts";
import { type PruneRules, PruningError } from "../../compress/prune/plan.ts";
import { indices } from "../../math/matrix.ts";
import { sum } from "../../math/stats.ts";
import type { Checkpoint } from "../../model/checkpoint.ts";
import { parameterCount, type Transformer } from "../../model/transformer.ts";
import type { Course, Trained } from "../course.ts";
import { train } from "../network/loop.ts";
import { openNetwork } from "../network/network.ts";
import type { Batches } from "./batches.ts";
import { learn, type SoftTargets, softTargets } from "./loss.ts";
import { cutAndRepair, importanceOn, planCut } from "./prune.ts";
import { rowTokens } from "./rows.ts";
import { adapterRankFor, learningRateFor, type Stage, workOf } from "./schedule.ts";

/** What a cut reads. */
const CUT_TOKENS = { ranking: 4096, repair: 8192 };
/** A cut and the least healing that is worth it take as long as training on so many tokens. */
const LEAST_STAGE_TOKENS = 50_000;
/** Of the time that is left: for the whole model of a series, and for storing its likeliest tokens. */
const TIME_SHARES = { whole: 0.6, teacher: 0.25 };
/** Between two cuts the rate falls only to this share, since more training follows. */
const BETWEEN_RATE = 0.3;
/** A checkpoint holds three numbers for each weight, and takes seconds to write. */
const CHECKPOINT_SECONDS = 300;

export interface Student {
  /** Its fingerprint follows all that training has done. */
  model: Checkpoint;
  /** The share of the blocks' weights that it lacks. */
  prune: number;
  trained: Trained;
}

/**
 * A student for each list of stages, or fewer if time or the model's shape allows no more.
 * `writingMs` is kept for the caller's work on a student, until one has shown how long that takes.
 */
export async function* decoderStudents(
  start: Checkpoint,
  schedule: Stage[][],
  batches: Batches,
  course: Course,
  { rules, writingMs }: { rules: PruneRules; writingMs: number },
): AsyncGenerator<Student> {
  const { deadlineMs = Infinity } = course;
  const run = new Run(start, batches, course, rules);
  const leftMs = () => deadlineMs - Date.now();
  for (const [index, stages] of schedule.entries()) {
    const leastMs = stages.length * LEAST_STAGE_TOKENS * run.msPerToken;
    if (index && leftMs() - writingMs < leastMs) {
      return note("There is no time to prune further: a larger --max-minutes would allow it");
    }
    try {
      for (const [at, stage] of stages.entries()) {
        const share = !index && schedule.length > 1
          ? TIME_SHARES.whole
          : workOf([stage]) / workOf(stages.slice(at));
        const endMs = Date.now() + share * (leftMs() - writingMs);
        await run.advance(stage, at === stages.length - 1, endMs);
      }
    } catch (error) {
      if (index && error instanceof PruningError) return;
      throw error;
    }
    const yieldedMs = Date.now();
    yield run.student;
    writingMs = Date.now() - yieldedMs;
  }
}

/** Each costly result is kept in the checkpoint folder, so a resumed run passes quickly over it. */
class Run {
  #model: Checkpoint;
  /** The whole model, once it is trained, and what it has said of each row. */
  #teacher?: Transformer;
  readonly #soft = new Map<number, SoftTargets>();
  readonly #learningRate: number;
  readonly #seen = new Set<number>();
  #steps = 0;
  #tokens = 0;
  #ms = 0;
  msPerToken = 0;

  constructor(
    private readonly start: Checkpoint,
    private readonly batches: Batches,
    private readonly course: Course,
    private readonly rules: PruneRules,
  ) {
    this.#model = start;
    this.#learningRate = learningRateFor(start);
  }

  get student(): Student {
    const trained = { rows: this.#seen.size || 1, tokens: this.#tokens, minutes: this.#ms / 60e3 };
    return { model: this.#model, prune: this.#pruned, trained };
  }

  get #pruned(): number {
    const [now, first] = [this.#model, this.start].map(({ shape }) =>
      parameterCount(shape, "matrix")
    );
    return 1 - now / first;
  }

  async advance(stage: Stage, isLast: boolean, endMs: number): Promise<void> {
    const { batches, course } = this;
    const name = digest(course.id, this.#model.fingerprint, stage);
    if (stage.prune) {
      const startMs = Date.now();
      await this.#cut(stage, name);
      await this.#askTeacher(stage, name, Date.now() + TIME_SHARES.teacher * (endMs - Date.now()));
      this.#ms += Date.now() - startMs;
    }
    using network = await this.#open(this.#model);
    const { steps, losses, seconds } = await train(network, {
      label: stage.prune ? `Healing, ${formatPercent(this.#pruned)} pruned` : "Training",
      steps: stage.steps,
      learningRate: this.#learningRate,
      finalShare: isLast ? 0 : BETWEEN_RATE,
      batch: (step) => {
        const rows = batches.at(this.#steps + step)
          .map((row) => ({ ...row, soft: this.#soft.get(row.index) }));
        return learn(network, batches.passes(rows));
      },
      deadlineMs: course.deadlineMs && endMs,
      checkpoint: join(course.checkpointFolder, name),
      checkpointSeconds: CHECKPOINT_SECONDS,
      signal: course.signal,
    });
    const rows = this.#rowsOf(steps);
    const tokens = sum(rows.map(rowTokens));
    for (const { index } of rows) this.#seen.add(index);
    this.#steps += steps;
    this.#tokens += tokens;
    this.#ms += 1000 * seconds;
    this.msPerToken = 1000 * seconds / Math.max(1, tokens);
    // Under a deadline the same stage can end in other weights, which the losses tell apart.
    this.#become(network.model(), digest(name, losses));
    this.#teacher ??= this.#model;
  }

  async #cut(stage: Stage, name: string): Promise<void> {
    const { batches, rules } = this;
    const { shape } = this.#model;
    const plan = await this.#kept(`${name}.plan`, async () => {
      using network = await this.#open(this.#model);
      const passes = batches.passes(batches.sample(this.#steps, CUT_TOKENS.ranking));
      const importance = await importanceOn(network, passes);
      return planCut(shape, importance, 1 - (1 - stage.prune) / (1 - this.#pruned), rules);
    });
    const rows = batches.sample(this.#steps, CUT_TOKENS.repair);
    this.#become(await cutAndRepair(this.#model, plan, rows), name);
  }

  /** Stores the whole model's likeliest tokens for the rows of a stage, once for each row. */
  async #askTeacher({ steps }: Stage, name: string, endMs: number): Promise<void> {
    const unasked = new Map(
      this.#rowsOf(steps).filter(({ index }) => !this.#soft.has(index)).map((
        row,
      ) => [row.index, row]),
    );
    if (!unasked.size) return;
    const answers = await this.#kept(`${name}.teacher`, async () => {
      using network = await this.#open(this.#teacher!);
      using bar = progress("Storing the whole model's answers", unasked.size);
      const answers = new Map<number, SoftTargets>();
      for (const rows of this.batches.passes([...unasked.values()])) {
        this.course.signal?.throwIfAborted();
        if (Date.now() > endMs) break;
        (await softTargets(network, rows)).forEach((soft, at) => answers.set(rows[at].index, soft));
        bar.advance(rows.length);
      }
      return answers;
    });
    for (const [index, soft] of answers) this.#soft.set(index, soft);
  }

  /** Those of the next so many steps. */
  #rowsOf(steps: number) {
    return indices(this.#steps, this.#steps + steps).flatMap((step) => this.batches.at(step));
  }

  #become(model: Transformer, fingerprint: string): void {
    const read = (name: string) => model.read(name);
    this.#model = { ...this.start, shape: model.shape, read, fingerprint, floatType: "F32" };
  }

  #open({ shape, read }: Transformer) {
    const { seed, threads } = this.course;
    return openNetwork({ shape, read }, {
      seed,
      threads,
      maxTokens: this.batches.passTokens,
      adapterRank: adapterRankFor(this.start.shape),
      betas: [0.9, 0.98],
    });
  }

  async #kept<T>(name: string, make: () => Promise<T>): Promise<T> {
    const path = join(this.course.checkpointFolder, name);
    if (existsSync(path)) return deserialize(await Deno.readFile(path));
    const made = await make();
    await writeAtomically(path, (scratch) => Deno.writeFile(scratch, serialize(made)));
    return made;
  }
}
