// Puts rows to a teacher and keeps what it says, until it is done, down or out of time.
import { InputError, LimitError } from "../base/errors.ts";
import { progress } from "../base/progress.ts";
import { type Asker, inSlots, type Reply, type Unanswered } from "../measure/asking.ts";
import type { Example } from "../model/examples.ts";
import type { Kept, KeptAnswers } from "./kept_answers.ts";
import { CUT, type Outcome } from "./reply_check.ts";
import { mayPass, REFUSED_STATUSES } from "./server_teacher.ts";

/** After so many failures in a row, the fault is the teacher's and not the rows'. */
const FAILURES_IN_A_ROW = 16;
/** A teacher that goes down with no more than this share of the rows left has done its job. */
const SPARED_SHARE = 0.1;
const LATE = "the time ran out before the teacher answered";

export interface Teacher {
  /** As results name it. */
  name: string;
  model?: string;
  kept: KeptAnswers;
  /** Whether the same request may get another reply. */
  varies: boolean;
  open(rows: readonly Example[]): Promise<Asker>;
}

export interface Limits {
  /** By `Date.now()`. The rows that have no answer by then are left out. */
  deadlineMs?: number;
  signal?: AbortSignal;
  teacher_output_tokens?: number;
}

/** Adds to `outcomes`, and tells why any rows have none. */
export async function askAll(
  teacher: Teacher,
  unasked: ReadonlyMap<string, Example>,
  outcomes: Map<string, Partial<Kept>>,
  check: (row: Example, reply: Reply) => Outcome,
  { deadlineMs = Infinity, signal, teacher_output_tokens: output_tokens }: Limits,
): Promise<string> {
  if (!unasked.size || Date.now() >= deadlineMs) return LATE;
  const { kept, model } = teacher;
  await using asker = await teacher.open([...unasked.values()]);
  using bar = progress("Asking the teacher", unasked.size);
  const end = Promise.withResolvers<string>();
  let hasEnded = false;
  let works = outcomes.values().some(({ answer }) => answer);
  let failures = 0;
  let left = unasked.size;
  const all = outcomes.size + left;
  /** Until the teacher has answered one row well, a fault may be that of its set-up. */
  const held: Kept[] = [];

  const tryRow = async (row: Example): Promise<Outcome & { passes?: boolean }> => {
    try {
      const outcome = check(row, await asker.ask(row));
      const isWorthAgain = teacher.varies && outcome.fault && outcome.fault !== CUT;
      return isWorthAgain ? check(row, await asker.ask(row)) : outcome;
    } catch (error) {
      const { reason, status } = error as Unanswered;
      if (!reason) throw error;
      if (mayPass(status) || REFUSED_STATUSES.includes(status!)) {
        return { fault: reason, passes: mayPass(status) };
      }
      throw stopped(teacher, reason, status);
    }
  };
  // In the order of their hashes, so that those before a deadline are a fair sample of a sorted file.
  const asking = inSlots([...unasked.keys()].sort(), asker.slots, async (id) => {
    const { passes, ...outcome } = await tryRow(unasked.get(id)!);
    if (hasEnded) throw new Error("The teacher's time is over");
    outcomes.set(id, outcome);
    works ||= !outcome.fault;
    if (!passes) held.push({ id, model, ...outcome, ...outcome.fault && { output_tokens } });
    if (works) held.splice(0).forEach((each) => kept.add(each));
    failures = passes || !works ? failures + 1 : 0;
    if (!passes) left--;
    bar.advance();
    if (failures < FAILURES_IN_A_ROW) return;
    if (!works && !passes) throw noAnswers(teacher, outcome.fault!);
    if (left > SPARED_SHARE * all) throw stopped(teacher, outcome.fault!);
    end.resolve("the teacher had stopped answering");
  });

  const waitMs = deadlineMs - Date.now();
  const timer = waitMs < 2 ** 31 ? setTimeout(() => end.resolve(LATE), waitMs) : undefined;
  const abort = () => end.reject(signal!.reason);
  signal?.addEventListener("abort", abort);
  if (signal?.aborted) abort();
  try {
    return await Promise.race([end.promise, asking.then(() => LATE)]);
  } finally {
    hasEnded = true;
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
}

export function noAnswers({ name }: Teacher, cause: string): Error {
  const Fault = cause === LATE ? LimitError : Error;
  return new Fault(`The teacher ${name} gave no answer that can be used: ${withRemedy(cause)}`);
}

function stopped({ name }: Teacher, reason: string, status?: number): Error {
  const remedy = status === 401
    ? "Give its key in LATHE_TEACHER_API_KEY"
    : status === 404
    ? "Check the URL and --teacher-model"
    : "Its answers so far are kept, so the same command goes on from there";
  const Fault = status === 401 || status === 404 ? InputError : Error;
  return new Fault(`The teacher ${name} does not answer: ${reason}. ${remedy}`);
}

export function withRemedy(cause: string): string {
  return cause === CUT ? `${cause}. Raise --teacher-output-tokens` : cause;
}
