// Holds students against the user's limits, and says in words why one was chosen or none.
import { formatBytes, formatPercent } from "../../base/units.ts";
import { type choose, type Contender, pairedLoss } from "./choose.ts";
import { type Student, studentName, type TrainingLimits, type TrainingResult } from "./result.ts";

/** Times vary from run to run, so they must leave this much room under a limit. */
const TIME_MARGIN = 1.1;

const milliseconds = (ms: number) => `${+ms.toPrecision(3)} ms`;

const HOST_LIMITS = {
  max_latency_ms: {
    flag: "--max-latency-ms",
    of: ({ served }: Student) => TIME_MARGIN * served!.answer_ms,
    format: milliseconds,
  },
  max_p95_ms: {
    flag: "--max-p95-ms",
    of: ({ served }: Student) => TIME_MARGIN * served!.p95_ms,
    format: milliseconds,
  },
  max_memory_bytes: {
    flag: "--max-memory",
    of: ({ capacity }: Student) => capacity!.memory_bytes,
    format: formatBytes,
  },
};
type HostLimit = keyof typeof HOST_LIMITS;

type Entry = Contender & { student: Student };

export function hostLimitsIn(limits: TrainingLimits): HostLimit[] {
  return (Object.keys(HOST_LIMITS) as HostLimit[]).filter((name) => limits[name] !== undefined);
}

export function hostMisses(student: Student, limits: TrainingLimits): HostLimit[] {
  return hostLimitsIn(limits).filter((name) => HOST_LIMITS[name].of(student) > limits[name]!);
}

export function describeMiss(limit: keyof TrainingLimits): string {
  return `misses ${limit === "min_accuracy" ? "--min-accuracy" : HOST_LIMITS[limit].flag}`;
}

/** For students of which each misses a limit on time or memory. */
export function hostInfeasibility(
  students: readonly Student[],
  limits: TrainingLimits,
): TrainingResult["infeasibility"] {
  const missed = students.map((each) => hostMisses(each, limits));
  const [limit] = missed.reduce((a, b) => b.length <= a.length ? b : a);
  const { flag, of, format } = HOST_LIMITS[limit];
  const others = (at: number) => missed[at].filter((name) => name !== limit).length;
  const fewest = Math.min(...missed.keys().map(others));
  const nearest = Math.min(...students.filter((_, at) => others(at) === fewest).map(of));
  const requested = limits[limit]!;
  return {
    message: `No trained variant meets ${flag} of ${format(requested)}: the nearest needs ` +
      `${format(nearest)}. Raise the limit, or name a smaller model to start from`,
    ...{ limit, requested, nearest },
  };
}

/** `score` is what the share of right answers is called. */
export function reasonsFor(
  { chosen, best, rule }: ReturnType<typeof choose<Entry>>,
  all: readonly Entry[],
  { min_accuracy: goal }: TrainingLimits,
  score: string,
): string[] {
  const name = ({ student }: Entry) => studentName(student);
  const speed = ({ student }: Entry) => student.measured.requests_per_s;
  const points = (share: number) => `${(100 * share).toFixed(1)} points`;
  const [next] = all.filter((each) => speed(each) > speed(chosen))
    .sort((a, b) => speed(a) - speed(b));
  const whyNot = ({ student: { misses, measured }, right }: Entry) => {
    const miss = misses.find((name) => name !== "min_accuracy");
    if (miss) return `it ${describeMiss(miss)}`;
    if (rule !== "near") {
      return `its ${score} may be as low as ${formatPercent(measured.accuracy_interval[0])}`;
    }
    const source = all.find(({ student }) => student.model === next.student.model)!;
    const worst = Math.max(...[best, source].map((each) => pairedLoss(right, each.right).high));
    return `it may lose up to ${points(worst)}, as far as ${measured.rows} rows can tell`;
  };
  const limit = formatPercent(goal ?? 0);
  const why = {
    clear: `is the fastest whose ${score} is clearly ${limit} or more`,
    near: `is the fastest that is shown to be within a point of the best ${score}`,
    top: `has the best ${score}`,
  };
  return [
    goal !== undefined && rule !== "clear" &&
    `The choice rows show none to be clearly above ${limit}, so the report rows had to confirm it.`,
    `${name(chosen)} ${why[rule]}.`,
    next && `${name(next)} is faster, but ${whyNot(next)}.`,
    next && goal === undefined && "--min-accuracy may let a faster one be chosen.",
  ].filter((sentence) => typeof sentence === "string");
}
