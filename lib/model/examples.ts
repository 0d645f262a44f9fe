// Reads a user's prompts, with their answers if they have any, from JSON Lines or CSV.
import { z } from "zod";
import { parseCsv, refuseMoreRows } from "../base/csv.ts";
import { InputError } from "../base/errors.ts";
import { isJsonObject, isRawNumber, orderedObject } from "../base/exact_json.ts";
import { digest, MAX_TEXT_BYTES, readText } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import { noteOnce, warnOnce } from "../base/progress.ts";
import type { Message } from "../chat/conversation.ts";
import {
  answerAmong,
  type ColumnOptions,
  isKnownName,
  type Layout,
  layoutOf,
  listed,
  listsAlternatives,
  type Row,
  textOf,
} from "./example_layout.ts";
import { jsonOrNothing, jsonSpans } from "./json_spans.ts";

export const MAX_EXAMPLES = 1_000_000;
const MAX_BLANK_SHARE = 0.01;
const MAX_KEYS = 1000;
const MAX_DEPTH = 64;
const SNIFFED_CHARACTERS = 2 ** 16;
const SHOWN_CHARACTERS = 100;
/** ShareGPT's names, and OpenAI's other one. */
const ROLES: Record<string, string> = { human: "user", gpt: "assistant", developer: "system" };

/** Texts of which any one is right, or the fields of a JSON object. */
export type Expected = string[] | Record<string, unknown>;

export interface Example {
  /** Where it starts in its file; in a JSON array, its number. */
  line: number;
  /** The conversation up to the answer. */
  messages: Message[];
  /** A number that a double would spell otherwise is here as its text. */
  expected?: Expected;
  /** That answer as the model should write it. */
  answer?: string;
  /** The column or key that held it, if one did. */
  answerKey?: string;
  /** A request's settings, such as `max_tokens`. */
  rest: Record<string, unknown>;
}

export interface ExampleOptions extends ColumnOptions {
  /** The system prompt of rows that have none. */
  system?: string;
  /**
   * Refuses a file in which a row has no answer, or in which it is open which that is. With `some`,
   * one row with an answer is enough. With `any`, none need have one.
   */
  needsAnswers?: boolean | "some" | "any";
  /** Takes the rows that have no input, which are then left out however many they are. */
  onBlank?(line: number): void;
}

interface ReadRow {
  line: number;
  row: Row;
  layout: Layout;
}

const TEXT_PARTS = z.array(z.object({ text: z.string() }))
  .transform((parts) => parts.map(({ text }) => text).join(""));
const MESSAGES = z.array(z.preprocess(
  (turn) => isJsonObject(turn) && "from" in turn ? { role: turn.from, content: turn.value } : turn,
  z.looseObject({
    role: z.string().trim().toLowerCase().transform((role) => ROLES[role] ?? role)
      .pipe(z.enum(["system", "user", "assistant", "tool"])),
    content: z.union([z.string(), TEXT_PARTS], "it must be text").nullish()
      .transform((text) => text ?? ""),
  }),
));

/** Every row is checked here, so a bad one is named before any work starts. */
export async function readExamples(path: string, options: ExampleOptions = {}): Promise<Example[]> {
  const text = await readText(userPath(path));
  const isJson = /\.(nd)?jsonl?$/i.test(path) ||
    (!/\.[ct]sv$/i.test(path) && /^\s*[[{]/.test(text));
  const all = isJson ? jsonRows(text, path, options) : csvRows(text, path, options);
  const rows = withoutBlanks(all, path, options);
  const layouts = [...new Set(rows.map(({ layout }) => layout))];
  const unused = () => [...new Set(layouts.flatMap((each) => each.unused))];
  const isNamed = layouts.some(({ answer, doubt }) => answer.length || doubt);
  const isChat = rows.some(({ row, layout }) => chatOf(row[layout.input[0]]));
  // The other keys of a logged request are seldom its answer.
  if (!isNamed && !isChat && (options.needsAnswers || !isJson)) {
    const { answer, doubt } = answerAmong(
      unused(),
      rows.map(({ row, layout }) => ({ row, input: inputText(row, layout) })),
    );
    for (const each of layouts) {
      Object.assign(each, {
        answer,
        doubt,
        unused: each.unused.filter((k) => !answer.includes(k)),
      });
    }
  }
  const examples = rows.map((each) => exampleOf(each, `${path} line ${each.line}`, options.system));
  const { needsAnswers: needs } = options;
  const open = examples.findIndex(({ expected }, at) =>
    !expected && (needs !== "any" || isNamed && rows[at].layout.doubt)
  );
  if (needs && open >= 0 && !(needs === "some" && examples.some(({ expected }) => expected))) {
    const { line, layout: { doubt, answer: [key = "expected"], unused } } = rows[open];
    const remedy = `. Name the answer with --answer-columns, from ${listed(unused)}`;
    throw new InputError(
      doubt
        ? `${path}: ${doubt}${remedy}`
        : `${path} line ${line} needs text in "${key}", or a last message from the assistant` +
          (unused.length && !rows[open].layout.answer.length ? remedy : ""),
    );
  }
  noteOnce(describe(path, examples, rows[0].layout, unused()));
  return examples;
}

/** Whether a file that may be either has rows of chats or prompts, and not prose. */
export async function holdsExamples(path: string, options: ColumnOptions): Promise<boolean> {
  if (/\.([ct]sv|jsonl|ndjson)$/i.test(path)) return true;
  const start = await readText(userPath(path), MAX_TEXT_BYTES, SNIFFED_CHARACTERS);
  if (/^[\s[]*\{/.test(start)) {
    return start.matchAll(/"([^"\\]+)"\s*:/g).some(([, key]) => isKnownName(key, options));
  }
  const header = start.trimStart().split("\n", 1)[0].split(/\s*["\t,;|]\s*/);
  return !!options.inputColumn && header.some((cell) => isKnownName(cell, options));
}

/** Names a row by what the user says in it, whatever its file, system prompt or answer. */
export function promptId({ messages }: Example): string {
  return digest(messages.flatMap(({ role, content }) => role === "user" ? content.trim() : []));
}

/** Public data sets have a few rows with no input. More than that is a fault of the file. */
function withoutBlanks(all: ReadRow[], path: string, { onBlank }: ExampleOptions): ReadRow[] {
  if (!all.length) throw new InputError(`${path} has 0 prompts`);
  const isBlank = (value: unknown) => {
    const chat = onBlank && chatOf(value);
    return chat
      ? MESSAGES.safeParse(chat).data?.some(isUsersText) === false
      : !textOf(value).trim();
  };
  const { true: blank = [], false: rows = [] } = Object.groupBy(
    all,
    ({ row, layout }) =>
      `${
        layout.input.every((key) =>
          isBlank(row[key]) || /^(context|passage)$/i.test(key) && layout.input.length > 1
        )
      }`,
  );
  if (!blank.length) return all;
  if (onBlank && rows.length) {
    blank.forEach(({ line }) => onBlank(line));
    return rows;
  }
  const fault = `${path} line ${blank[0].line} has no ${blank[0].layout.input.at(-1)}`;
  if (blank.length > MAX_BLANK_SHARE * all.length) throw new InputError(fault);
  warnOnce(
    `${fault}, and is left out${blank.length > 1 ? ` with ${blank.length - 1} more such` : ""}`,
  );
  return rows;
}

function jsonRows(text: string, path: string, options: ColumnOptions): ReadRow[] {
  const isArray = /^\s*\[/.test(text);
  const spans = isArray ? jsonSpans(text, text.indexOf("[") + 1) : text.matchAll(/\S[^\n]*/g);
  refuseMoreRows(spans, MAX_EXAMPLES, path);
  const values = isArray
    ? jsonOrNothing(text)
    : text.split("\n").map((line) => line.trim() ? jsonOrNothing(line.trim()) ?? line : undefined);
  if (!Array.isArray(values)) {
    throw new InputError(`${path} is not one JSON array, nor a JSON object on each line`);
  }
  const layouts = new Map<string, Layout>();
  return values.flatMap((value, index) => {
    if (value === undefined) return [];
    const place = `${path} line ${index + 1}`;
    if (!isJsonObject(value)) {
      throw new InputError(`${place} is not a JSON object: put one on each line`);
    }
    if (isDeeper(value, MAX_DEPTH)) throw new InputError(`${place} nests over ${MAX_DEPTH} deep`);
    // OpenAI's batch files hold each request under `body`.
    const { body, method: _m, url: _u, ...beside } = value;
    const row = isJsonObject(body) ? { ...beside, ...body } : value;
    // A table that was saved as JSON has null for what a row lacks.
    const isLacking = (key: string) =>
      row[key] === null && isKnownName(key, {}) && !options.answerColumns?.includes(key);
    const keys = Object.keys(row).filter((key) => !isLacking(key));
    const kind = JSON.stringify(keys);
    if (keys.length > MAX_KEYS) throw new InputError(`${place} has over ${MAX_KEYS} keys`);
    if (!layouts.has(kind)) layouts.set(kind, layoutOf(keys, place, { ...options, isJson: true }));
    return { line: index + 1, row, layout: layouts.get(kind)! };
  });
}

function csvRows(text: string, path: string, options: ColumnOptions): ReadRow[] {
  const isHeading = (cell: string) => isKnownName(cell, options);
  const { header, rows } = parseCsv(text, path, { isHeading, maxRows: MAX_EXAMPLES });
  if (!header.cells.length) return [];
  const place = `${path} line ${header.line}`;
  if (header.cells.length > MAX_KEYS) throw new InputError(`${place} has over ${MAX_KEYS} columns`);
  const layout = layoutOf(header.cells.filter(Boolean), place, { ...options, isJson: false });
  // A data frame saves its index as a first column with no heading.
  const bare = header.cells.findIndex((key, at) => at && !key && rows.some((row) => row.cells[at]));
  if (bare > 0) throw new InputError(`${place} has no heading for column ${bare + 1}: give it one`);
  return rows.map(({ line, cells }) => {
    // A footer, or the rest of a cell that lacks its quotes, would be a row whose fields are null.
    if (cells.length === 1 && header.cells.length > 2) {
      throw new InputError(
        `${path} line ${line} has one cell, and the header ${header.cells.length}`,
      );
    }
    const row: Row = Object.fromEntries(header.cells.map((key, at) => [key, cells[at] || null]));
    return { line, row, layout };
  });
}

function exampleOf({ line, row, layout }: ReadRow, place: string, system = ""): Example {
  const [answerKey, ...otherFields] = layout.answer;
  // TRL's prompts and completions may each be a list of messages.
  const replies = otherFields.length ? undefined : chatOf(row[answerKey]);
  const chat = layout.input.length === 1 ? chatOf(row[layout.input[0]]) : undefined;
  const history = layout.history.flatMap((key) => [row[key] ?? []].flat(2))
    .map((content, at) => ({ role: at % 2 ? "assistant" : "user", content }));
  const turns = replies?.some(isUsers) ? replies : [
    ...chat ?? [...history, { role: "user", content: inputText(row, layout) }],
    ...replies ?? [],
  ];
  const { data: messages, error } = MESSAGES.safeParse(turns);
  if (error) {
    const [{ path, message }] = error.issues;
    throw new InputError(`${place}: ${["messages", ...path].join(".")}: ${message}`);
  }
  const last = messages.at(-1)?.role === "assistant" ? messages.pop() as Message : undefined;
  if (!messages.some(isUsersText)) {
    throw new InputError(`${place} has no message from the user`);
  }
  system = textOf(row[layout.system[0]]) || system;
  if (system && messages[0].role !== "system") {
    messages.unshift({ role: "system", content: system });
  }
  const rest = Object.fromEntries(layout.settings.map((key) => [key, row[key]]));
  // The words beside a call are not the answer.
  const reply = last?.tool_calls?.length ? undefined : last?.content;
  if (!answerKey || replies || reply && !listsAlternatives(answerKey)) {
    return { line, messages, ...answerOf(reply, false), rest };
  }
  const given = otherFields.length
    ? orderedObject(layout.answer.map((key) => [key, row[key] ?? null]))
    : row[answerKey];
  const own = answerOf(given, listsAlternatives(answerKey));
  return { line, messages, ...own, ...own && reply && { answer: reply }, answerKey, rest };
}

function inputText(row: Row, { input }: Layout): string {
  return input.map((key) => textOf(row[key])).filter((text) => text.trim()).join("\n\n");
}

/** A list of messages, also as JSON in a cell. */
function chatOf(value: unknown): unknown[] | undefined {
  const isCell = typeof value === "string" && /^\[\s*\{\s*"(role|from|content)"/.test(value);
  const list = isCell ? jsonOrNothing(value) : value;
  const isTurn = (turn: unknown) => isJsonObject(turn) && ("role" in turn || "from" in turn);
  return Array.isArray(list) && list.some(isTurn) ? list : undefined;
}

function isUsersText({ role, content }: Pick<Message, "role" | "content">): boolean {
  return role === "user" && content.trim() !== "";
}

function isUsers(turn: unknown): boolean {
  return isJsonObject(turn) && (turn.role === "user" || turn.from === "human");
}

export function answerOf(
  value: unknown,
  mayList: boolean,
): Pick<Example, "expected" | "answer"> | undefined {
  // SQuAD gives each answer with its place: as a list of objects, or as an object of lists.
  const spans = [value].flat();
  if (spans.every((span) => isJsonObject(span) && "answer_start" in span) && mayList) {
    value = spans.flatMap((span) => (span as Row).text);
  }
  if (mayList && Array.isArray(value) && !value.some(isJsonObject)) {
    const texts = value.map((each) => textOf(each).trim()).filter(Boolean);
    return texts.length ? { expected: texts, answer: texts[0] } : undefined;
  }
  const answer = textOf(value);
  if (!answer.trim()) return undefined;
  const fields = /^\s*\{/.test(answer) ? jsonOrNothing(answer) : undefined;
  const hasFields = isJsonObject(fields) && Object.keys(fields).length &&
    !isDeeper(fields, MAX_DEPTH);
  return { expected: hasFields ? plainData(fields) as Row : [answer.trim()], answer };
}

/** What can be stored and sent with no digit lost. */
function plainData(value: unknown): unknown {
  if (isRawNumber(value)) return value.rawJSON;
  if (Array.isArray(value)) return value.map(plainData);
  if (!isJsonObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, plainData(each)]));
}

function isDeeper(value: unknown, depth: number): boolean {
  if (!Array.isArray(value) && !isJsonObject(value)) return false;
  return !depth || Object.values(value).some((each) => isDeeper(each, depth - 1));
}

function describe(path: string, examples: Example[], layout: Layout, unused: string[]): string {
  const [{ line, messages, answer }] = examples;
  const shown = (text: string) =>
    JSON.stringify(text.slice(0, SHOWN_CHARACTERS)) + (text.length > SHOWN_CHARACTERS ? "…" : "");
  const parts = [
    ...messages.slice(-4).map(({ role, content }) => [role, shown(content)]),
    [
      "answer",
      answer && shown(answer) + (layout.answer.length ? `, from ${listed(layout.answer)}` : ""),
    ],
    ["settings", layout.settings.length && listed(layout.settings)],
    ["not used", unused.length && listed(unused)],
  ].filter(([, text]) => text);
  return [
    `${path} has ${examples.length} ${
      examples.length > 1 ? "rows" : "row"
    }. Line ${line} is read as`,
    ...parts.map(([name, text]) => `  ${`${name}:`.padEnd(11)}${text}`),
  ].join("\n");
}
