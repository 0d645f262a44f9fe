// Trains students on a user's examples, and chooses the fastest that is accurate enough.
import { digest } from "../../base/files.ts";
import { homePath } from "../../base/paths.ts";
import { note } from "../../base/progress.ts";
import { formatPercent } from "../../base/units.ts";
import { thisHost } from "../../host/identity.ts";
import { usableThreads } from "../../host/limits.ts";
import { paretoFront } from "../../math/pareto.ts";
import { rounded } from "../../measure/footprint.ts";
import { DEFAULT_CONTEXT_TOKENS, type FullSettings } from "../../runtimes/engine.ts";
import { engineOf } from "../../runtimes/registry.ts";
import { isIntact } from "../../variant/integrity.ts";
import { withEngine } from "../../variant/target.ts";
import type { Variant } from "../../variant/variant.ts";
import { choicePath, resultPath, saveResult, soundResult } from "../choice.ts";
import { servingOf } from "../serving.ts";
import { advice, learningCurve } from "./advice.ts";
import { choose, hasFallen, scoreOf } from "./choose.ts";
import { type Material, readMaterial } from "./material.ts";
import type { CourseOptions } from "./options.ts";
import { reportOn } from "./reporting.ts";
import {
  scoreName,
  type Student,
  studentName,
  TRAINING_RESULT_FORMAT,
  type TrainingLimits,
  type TrainingResult,
} from "./result.ts";
import { Schedule } from "./schedule.ts";
import { type Graded, scoreStudent, timeStudents } from "./scoring.ts";
import { servedFigures } from "./served.ts";
import { accountFor, namedStart, openStarts, type Start, students } from "./starts.ts";
import { commonestScore, promptedScore } from "./untrained.ts";
import { hostInfeasibility, hostLimitsIn, hostMisses, reasonsFor } from "./verdict.ts";

const DEFAULT_USERS = 8;
/** A context under a limit on memory, unless the examples need more. */
const SHORT_CONTEXT_TOKENS = 1024;
/** Kept from training for each server that a limit on time or memory will need. */
const SERVER_MS = 6000;

export interface TrainingRequest extends CourseOptions {
  models: string[];
  limits: TrainingLimits;
  users?: number;
  context_tokens?: number;
  remeasure?: boolean;
  save?: boolean;
}

/** A student with its answers to the choice rows. */
interface Trial extends Graded {
  start: Start;
  variant: Variant;
  settings: FullSettings;
  right: boolean[];
}

/** The same question on the same host is answered from the last time, unless `remeasure` is set. */
export async function optimizeForTask(request: TrainingRequest): Promise<TrainingResult> {
  const schedule = new Schedule(request.max_minutes);
  await soundResult(choicePath());
  const named = [];
  for (const name of request.models) named.push(await namedStart(name));
  const material = await readMaterial(request, schedule.endMs);
  const starts = await openStarts(named, material);
  const settings = settingsOf(request, material);

  const { id, counts, teaching } = material;
  // The file's lines are part of it, since the result names rows by them.
  const lines = material.report.map(({ line }) => line);
  const rows = [id, counts, lines, teaching && { ...teaching, reused: 0 }];
  const key = digest(thisHost().key, rows, starts, settings, request.limits, request.max_minutes);
  const kept = request.remeasure ? undefined : await soundResult(resultPath(key));
  const holds = kept?.format === TRAINING_RESULT_FORMAT && await stillHolds(kept);
  const report = homePath("reports", `${key}.html`);
  const result = holds
    ? { ...kept, teaching }
    : { ...await new Search(request, material, settings, schedule).result(starts), report };
  if (!holds) await Deno.remove(report).catch(() => {});
  await saveResult(key, result, request.save);
  return result;
}

async function stillHolds({ variants }: TrainingResult): Promise<boolean> {
  // The host may have been busy, and timing again costs no training.
  if (variants.some(({ misses }) => misses.some((limit) => limit.endsWith("_ms")))) return false;
  return (await Promise.all(variants.map(({ path }) => isIntact(path)))).every(Boolean);
}

function settingsOf(request: TrainingRequest, { training }: Material): FullSettings {
  const { threads = usableThreads(), users = DEFAULT_USERS, limits } = request;
  // Text seldom has a token for every two characters.
  const longest = training.reduce(
    (most, { messages, answer }) => Math.max(most, JSON.stringify([messages, answer]).length / 2),
    limits.max_memory_bytes ? SHORT_CONTEXT_TOKENS : DEFAULT_CONTEXT_TOKENS,
  );
  const context_tokens = request.context_tokens ??
    Math.min(DEFAULT_CONTEXT_TOKENS, Math.ceil(longest));
  return { threads, sequences: users, context_tokens, gpu_layers: 0 };
}

class Search {
  constructor(
    private request: TrainingRequest,
    private material: Material,
    private settings: FullSettings,
    private schedule: Schedule,
  ) {}

  async result(starts: Start[]): Promise<Omit<TrainingResult, "report">> {
    const { request, material, settings, schedule } = this;
    const { limits, max_minutes: maxMinutes } = request;
    const { threads } = settings;
    const trials: Trial[] = [];
    for (const [at, start] of starts.entries()) {
      trials.push(...await this.#train(start, starts.length - at));
    }
    const entries = await this.#measure(trials);
    const allowed = entries.filter(({ student }) => !hostMisses(student, limits).length);
    const pick = choose(allowed.length ? allowed : entries, limits.min_accuracy);
    const { variant, answers, student, right, start } = pick.chosen;
    const task = await reportOn(variant, settings, material, schedule.after(0.7), answers);
    const { accuracy, accuracy_interval, prompts } = task;

    const score = scoreName(material);
    const variants = entries.map(({ student }) => student)
      .sort((a, b) => b.measured.requests_per_s - a.measured.requests_per_s);
    const { examples, warnings } = accountFor(starts, material);
    warnings.push(...task.warnings);
    const goal = limits.min_accuracy ?? 0;
    // A goal that the choice rows leave open must be met on the report rows, and on both together.
    const pooled = (accuracy * prompts + right.filter(Boolean).length) / (prompts + right.length);
    const nearest = Math.min(accuracy, pooled);
    const found = { task, limits, examples };
    let infeasibility = allowed.length ? null : hostInfeasibility(variants, limits);
    let learning_curve;
    if (!infeasibility && pick.rule !== "clear" && nearest < goal) {
      const whole = entries.find((each) => each.start === start)!;
      learning_curve = await learningCurve(whole, material, schedule, { threads, maxMinutes });
      const within = allowed.length < entries.length ? " within the other limits" : "";
      const message = [
        `No trained variant${within} meets --min-accuracy ${
          formatPercent(goal)
        }: the ${score} of ` +
        `the best is ${formatPercent(nearest)} on held-out rows.`,
        ...advice({ ...found, learning_curve }, maxMinutes !== undefined),
      ].join(" ");
      infeasibility = { message, limit: "min_accuracy", requested: goal, nearest };
    } else if (!infeasibility && accuracy < goal) {
      warnings.push(
        `The choice clearly met --min-accuracy on the rows that chose it, but has ` +
          `${formatPercent(accuracy)} on the ${prompts} report rows`,
      );
    }
    if (!infeasibility) {
      student.trained = { ...student.trained, accuracy, accuracy_interval };
      student.misses = [];
    }

    const mayDownload = !request.models.length && maxMinutes === undefined;
    const untrained = await promptedScore(starts, material, schedule, { threads, mayDownload });
    return {
      format: TRAINING_RESULT_FORMAT,
      objective: "speed",
      choice: infeasibility ? null : student,
      ...found,
      infeasibility,
      baseline: entries[0].student,
      frontier: paretoFront(
        variants,
        ({ measured }) => [-measured.requests_per_s, -measured.accuracy],
      ),
      variants,
      prompted: untrained.prompted,
      commonest: commonestScore(material),
      learning_curve,
      teaching: material.teaching,
      reasons: infeasibility ? [] : reasonsFor(pick, entries, limits, score),
      warnings: [...warnings, ...untrained.warnings],
      workload: { concurrency: settings.sequences },
      minutes: rounded(schedule.minutes),
      host: thisHost(),
      time: new Date().toISOString(),
    };
  }

  /** The students of one start, until a smaller one could no longer be chosen. */
  async #train(start: Start, startsLeft: number): Promise<Trial[]> {
    const { request: { limits, max_minutes: maxMinutes }, material, schedule } = this;
    const isHostLimited = hostLimitsIn(limits).length > 0;
    const deadlineMs = schedule.trainingEndMs(start.kind, startsLeft) -
      (isHostLimited ? Math.min(3 * SERVER_MS, schedule.leftMs / 4) : 0);
    const plan = { maxMinutes, deadlineMs, threads: this.request.threads };
    const trials: Trial[] = [];
    for await (const variant of students(start, material, plan)) {
      const settings = { ...this.settings, ...await withEngine(variant, this.settings) };
      const graded = await scoreStudent(variant, settings, material.choice, {
        schema: material.schema,
        deadlineMs: schedule.after(0.3 / startsLeft),
      });
      const right = graded.answers.map((answer) => answer.right);
      trials.push({ start, variant, settings, right, ...graded });
      note(
        `${studentName(variant)}: ${scoreName(material)} of ${
          formatPercent(scoreOf(right).accuracy)
        } on ${right.length} held-out rows`,
      );
      // Only a small student may meet a limit on time or memory, however much it has lost.
      const goal = limits.min_accuracy ?? (isHostLimited ? 0 : undefined);
      if (hasFallen(trials.map(({ right }) => right), goal)) break;
    }
    return trials;
  }

  async #measure(trials: Trial[]) {
    const { request: { limits }, material, schedule } = this;
    const workload = { concurrency: this.settings.sequences };
    note("Timing");
    const speeds = await timeStudents(trials, material.choice, {
      ...workload,
      deadlineMs: schedule.after(0.15),
    });
    const entries = [];
    for (const [at, trial] of trials.entries()) {
      const { path, model, runtime, precision, prune, method, bytes, parameters } = trial.variant;
      const { start: { kind }, settings } = trial;
      const student: Student = {
        ...{ path, model, kind, runtime, precision, prune, method, bytes, parameters, settings },
        engine: engineOf(runtime, settings),
        threads: settings.threads,
        trained: trial.variant.trained!,
        measured: { ...scoreOf(trial.right), ...speeds[at] },
        misses: [],
      };
      if (hostLimitsIn(limits).length) {
        const serving = servingOf({ choice: student, workload, limits });
        const { memory_bytes, ...served } = await servedFigures(
          { path, serving, kind },
          material.choice,
        );
        const { sequences: slots, context_tokens } = settings;
        student.served = served;
        student.capacity = { slots, context_tokens, memory_bytes, basis: "measured" };
      }
      student.misses = hostMisses(student, limits);
      if (student.measured.accuracy < (limits.min_accuracy ?? 0)) {
        student.misses.push("min_accuracy");
      }
      entries.push({ ...trial, model, student, requestsPerS: speeds[at].requests_per_s });
    }
    return entries;
  }
}
