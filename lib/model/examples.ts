// Reads a user's prompts, with their answers if they have any, from JSON Lines or CSV.
import { parse } from "csv-parse/sync";
import { z } from "zod";
import { InputError, messageOf } from "../base/errors.ts";
import { digest, MAX_TEXT_BYTES, readText } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import { noteOnce } from "../base/progress.ts";
import { sum } from "../math/stats.ts";
import type { Message } from "../chat/conversation.ts";

const MAX_EXAMPLES = 10_000;
const MAX_FILE_BYTES = 32 * 2 ** 20;
const SNIFFED_CHARACTERS = 2 ** 16;
const SNIFFED_ROWS = 50;
const CSV = { relax_quotes: true, relax_column_count: true };
const DELIMITERS = [",", ";", "\t", "|"];
const INPUT_COLUMNS = ["prompt", "input", "question", "text"];
const ANSWER_COLUMNS = ["expected", "answer", "label"];

/** Texts of which any one is right, or the fields of a JSON object. */
export type Expected = string[] | Record<string, unknown>;

export interface Example {
  /** Where it starts in its file; in a JSON array, its number. */
  line: number;
  /** The conversation up to the answer. */
  messages: Message[];
  expected?: Expected;
  /** That answer as the model should write it. */
  answer?: string;
  /** A JSON row's other keys, such as `max_tokens`. */
  rest: Record<string, unknown>;
}

export interface ExampleOptions {
  /** The system prompt of rows that have none. */
  system?: string;
  /** Of a CSV file. Default: one with a usual name, else the one with most text. */
  inputColumn?: string;
  /** Of a CSV file. Default: one with a usual name, else all the others as fields. */
  answerColumns?: string[];
}

const TEXT_PARTS = z.array(z.object({ text: z.string() }))
  .transform((parts) => parts.map(({ text }) => text).join(""));
const MESSAGES = z.array(z.looseObject({
  role: z.string().trim().toLowerCase().transform((role) => role === "developer" ? "system" : role)
    .pipe(z.enum(["system", "user", "assistant", "tool"])),
  content: z.union([z.string(), TEXT_PARTS], "it must be text").nullish()
    .transform((text) => text ?? ""),
}));
const ANSWER = z.union([z.string().trim().min(1), z.number(), z.boolean()]).transform(String);
const FIELDS = z.record(z.string(), z.unknown()).refine((all) => Object.keys(all).length > 0);
const EXPECTED = z.union([
  ANSWER.transform((text) => FIELDS.safeParse(jsonOrNothing(text)).data ?? [text]),
  z.array(ANSWER).min(1),
  FIELDS,
]);

/** Every row is checked here, so a bad one is named before any work starts. */
export async function readExamples(path: string, options: ExampleOptions = {}): Promise<Example[]> {
  const text = await readText(userPath(path), MAX_FILE_BYTES);
  const isJson = /\.(nd)?jsonl?$/i.test(path) ||
    (!/\.[ct]sv$/i.test(path) && /^\s*[[{]/.test(text));
  const rows = isJson ? jsonRows(text) : csvRows(text, path, options);
  if (!rows.length || rows.length > MAX_EXAMPLES) {
    throw new InputError(`${path} has ${rows.length} prompts, and it needs 1 to ${MAX_EXAMPLES}`);
  }
  return rows.map(({ line, row }) => {
    const { messages, ...example } = exampleOf(row, `${path} line ${line}`);
    if (options.system && messages[0].role !== "system") {
      messages.unshift({ role: "system", content: options.system });
    }
    return { line, messages, ...example };
  });
}

/** Whether a file that may be either has rows of chats or prompts, and not prose. */
export async function holdsExamples(
  path: string,
  { inputColumn }: ExampleOptions,
): Promise<boolean> {
  if (/\.[ct]sv$/i.test(path)) return true;
  const start = await readText(userPath(path), MAX_TEXT_BYTES, SNIFFED_CHARACTERS);
  const header = start.trimStart().split("\n", 1)[0].toLowerCase().split(/\s*["\t,;|]\s*/);
  return /^[\s[]*\{/.test(start) && /"(messages|prompt)"\s*:/i.test(start) ||
    inputColumn !== undefined && header.includes(inputColumn.toLowerCase());
}

/** Names a row by what the user says in it, whatever its file, system prompt or answer. */
export function promptId({ messages }: Example): string {
  return digest(messages.flatMap(({ role, content }) => role === "user" ? content.trim() : []));
}

export function jsonOrNothing(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function jsonRows(text: string): { line: number; row: unknown }[] {
  const whole = jsonOrNothing(text);
  if (Array.isArray(whole)) return whole.map((row, index) => ({ line: index + 1, row }));
  return text.split("\n").flatMap((each, index) =>
    each.trim() ? { line: index + 1, row: jsonOrNothing(each.trim()) } : []
  );
}

function exampleOf(row: unknown, place: string): Omit<Example, "line"> {
  const given = FIELDS.safeParse(row).data;
  if (!given) throw new InputError(`${place} is not a JSON object: put one on each line`);
  // OpenAI's batch files hold each request under `body`.
  const entries = Object.entries(FIELDS.safeParse(given.body).data ?? given);
  const { prompt, messages: chat, answer, expected = answer, ...rest } = Object.fromEntries(
    entries.map(([key, value]) => [key.trim().toLowerCase(), value]),
  );
  if (chat === undefined && (typeof prompt !== "string" || !prompt)) {
    throw new InputError(`${place} needs text in "prompt", or "messages"`);
  }
  const { data: messages, error } = MESSAGES.safeParse(chat ?? [{ role: "user", content: prompt }]);
  if (error) {
    const [{ path, message }] = error.issues;
    throw new InputError(`${place}: ${["messages", ...path].join(".")}: ${message}`);
  }
  const reply = messages.at(-1)?.role === "assistant" ? messages.pop()!.content : undefined;
  if (!messages.some(({ role, content }) => role === "user" && content.trim())) {
    throw new InputError(`${place} has no message from the user`);
  }
  const right = EXPECTED.safeParse(expected ?? reply).data;
  if (!right) return { messages, rest };
  const written = Array.isArray(right) ? right[0] : JSON.stringify(right);
  const text = [reply, expected].find((each) => typeof each === "string" && each);
  return { messages, expected: right, answer: text as string | undefined ?? written, rest };
}

function csvRows(text: string, path: string, { inputColumn, answerColumns }: ExampleOptions) {
  const { delimiter, titleRows } = csvLayout(text);
  const [head, ...records] = csvRecords(text, delimiter, path).slice(titleRows);
  if (!head) return [];
  const header = head.cells.slice(0, head.cells.findLastIndex(Boolean) + 1);
  const find = (name: string) =>
    header.findIndex((heading) => heading.toLowerCase() === name.trim().toLowerCase());
  const usual = (names: string[]) => names.map(find).find((column) => column >= 0);
  const named = (name: string) => {
    if (find(name) >= 0) return find(name);
    throw new InputError(`${path} has no column "${name}": it has ${header.join(", ")}`);
  };
  const twice = header.find((heading, column) => heading && find(heading) !== column);
  if (twice) throw new InputError(`${path} has two columns named "${twice}": rename one`);
  // A data frame saves its index as a first column with no heading.
  const headed = [...header.keys()].filter((column) => header[column]);
  const longest = () => {
    const size = (column: number) => sum(records.map(({ cells }) => cells[column]?.length ?? 0));
    const [column] = headed.toSorted((a, b) => size(b) - size(a));
    noteOnce(
      `The input is the column "${header[column]}" of ${path}; --input-column names another`,
    );
    return column;
  };
  const input = inputColumn === undefined ? usual(INPUT_COLUMNS) ?? longest() : named(inputColumn);
  const label = usual(ANSWER_COLUMNS);
  const answers = answerColumns?.map(named) ??
    (label === undefined ? headed.filter((column) => column !== input) : [label]);
  return records.map(({ line, cells }) => {
    if (cells.slice(header.length).some(Boolean)) {
      throw new InputError(
        `${path} line ${line} has more cells than the header: put quotes round a value that ` +
          `holds "${delimiter}"`,
      );
    }
    if (!cells[input]) throw new InputError(`${path} line ${line} has no ${header[input]}`);
    const expected = answers.length === 1
      ? cells[answers[0]]
      : Object.fromEntries(answers.map((column) => [header[column], cells[column] || null]));
    return { line, row: { prompt: cells[input], expected } };
  });
}

/**
 * The header is the first row that is mostly filled and has as many cells as the rows below it.
 * In a file with no such row, as one with a single column, it is the first.
 */
function csvLayout(text: string): { delimiter: string; titleRows: number } {
  const firstLine = text.trimStart().split("\n", 1)[0];
  if (INPUT_COLUMNS.includes(firstLine.trim().toLowerCase())) {
    return { delimiter: ",", titleRows: 0 };
  }
  const layouts = DELIMITERS.flatMap((delimiter) => {
    const options = { ...CSV, delimiter, to: SNIFFED_ROWS, skip_records_with_error: true };
    const rows = parse(text, options).filter((cells) => cells.some((cell) => cell.trim()));
    const filled = (cells: string[]) => cells.filter((cell) => cell.trim()).length;
    const most = Math.max(2, ...rows.map(filled));
    const titleRows = rows.findIndex((cells) => filled(cells) > most / 2);
    const [header, ...below] = rows.slice(titleRows);
    const isEven = below.length > titleRows &&
      below.every(({ length }) => length === header.length);
    return titleRows >= 0 && isEven ? { delimiter, titleRows } : [];
  });
  const [delimiter] = DELIMITERS.toSorted((a, b) =>
    firstLine.split(b).length - firstLine.split(a).length
  );
  return layouts.sort((a, b) => a.titleRows - b.titleRows)[0] ?? { delimiter, titleRows: 0 };
}

function csvRecords(text: string, delimiter: string, path: string) {
  try {
    const records = parse(text, { ...CSV, delimiter, info: true }) as unknown as {
      record: string[];
      info: { lines: number };
    }[];
    return records.map(({ record, info }) => ({
      line: info.lines - (record.join().split("\n").length - 1),
      cells: record.map((cell) => cell.trim()),
    })).filter(({ cells }) => cells.some(Boolean));
  } catch (error) {
    throw new InputError(`Cannot read ${path} as CSV: ${messageOf(error)}`);
  }
}
