// The training rows as an encoder's targets, and those that it cannot learn from.
import { warnOnce } from "../../base/progress.ts";
import type { Example } from "../../model/examples.ts";
import { answerReader } from "../../task/answers.ts";
import type { Read, Reading } from "../../task/reading.ts";
import { jsonAt, type Target, targetFinder } from "../../task/targets.ts";
import { encoderText, type Task } from "../../task/task.ts";
import { type Goal, goalOf } from "./loss.ts";

const ROWS_AT_ONCE = 256;
const NAMED_LINES = 10;

/** Kept as text, since a million rows' tokens would take more memory than reading them takes time. */
export interface Row {
  text: string;
  /** For each field. None, where the row has nothing to teach it. */
  targets: (Target | undefined)[];
}

export type ReadRow = Reading & { goals: (Goal | undefined)[] };

export interface TrainingSet {
  rows: Row[];
  tokens: number;
  longestTokens: number;
  read(row: Row): Promise<ReadRow | undefined>;
}

/** Warns of what is left out. It stops at `untilMs`, long after it has more than time will allow. */
export async function trainingSet(
  task: Task,
  examples: readonly Example[],
  readText: Read,
  untilMs = Infinity,
): Promise<TrainingSet> {
  const fields = task.fields!;
  const [answerOf, finders] = [answerReader(task), fields.map(targetFinder)];
  const set: TrainingSet = {
    rows: [],
    tokens: 0,
    longestTokens: 0,
    async read({ text, targets }) {
      const reading = await readText(text);
      return reading && {
        ...reading,
        goals: targets.map((target, at) => target && goalOf(fields[at], target, reading.pieces)),
      };
    },
  };
  const faults = new Map<string, number[]>();
  const add = async (example: Example) => {
    const note = (fault: string) => void faults.getOrInsert(fault, []).push(example.line);
    const value = answerOf(example);
    if (value === undefined) return note("the answer does not fit the task, and is left out");
    const text = encoderText(task, example.messages);
    const values = fields.map(({ path }) => jsonAt(value, path));
    const targets = values.map((json, at) => json === undefined ? json : finders[at](json, text));
    const read = await set.read({ text, targets });
    if (!read) return note("the message is too long, and is left out");
    fields.forEach(({ path, kind }, at) => {
      if (values[at] === undefined || read.goals[at]) return;
      const why = !kind.startsWith("span")
        ? "is not made of the task's labels"
        : targets[at]
        ? "starts or ends inside a token"
        : "is not in the message";
      note(`${path.length ? `"${path.join(".")}"` : "the answer"} ${why}, and is not learnt`);
    });
    set.tokens += read.tokens;
    set.longestTokens = Math.max(set.longestTokens, read.tokens);
    return { text, targets };
  };
  for (let at = 0; at < examples.length && (!at || Date.now() < untilMs); at += ROWS_AT_ONCE) {
    const rows = await Promise.all(examples.slice(at, at + ROWS_AT_ONCE).map(add));
    set.rows.push(...rows.filter((row) => !!row));
  }
  for (const [fault, lines] of faults) {
    const named = lines.sort((a, b) => a - b).slice(0, NAMED_LINES).join(", ");
    warnOnce(
      lines.length > 1
        ? `In ${lines.length} rows ${fault}: lines ${named}${
          lines.length > NAMED_LINES ? ", …" : ""
        }`
        : `In 1 row ${fault}: line ${named}`,
    );
  }
  return set;
}
