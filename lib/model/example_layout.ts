// Says what each column or key of a file of examples is for, by the names that data sets use.
import { InputError } from "../base/errors.ts";
import { likeliestName } from "../base/options.ts";

const names = (list: string) => list.split(/\s+/).map(fieldName);

const CHAT = names("messages conversations conversation");
const SYSTEM = names("system system_prompt system_message instructions");
/** These come before the input, in this order. */
const LEAD = names("instruction context passage");
/** A row with two of these is open to doubt. */
const INPUT = names(`prompt input inputs question query problem text sentence utterance ticket
  message review tweet body content document article dialogue choices options`);
/** The first of these that a row has is its answer. Two in one group are open to doubt. */
const ANSWERS = [
  "expected expected_output expected_answer ideal",
  "answer answers",
  "output completion response chosen target targets label label_text label_name labels",
].map(names);
const ID = names("id idx index row no nr uuid guid custom_id unnamed:0 # __index_level_0__");
const REMARKS = names(`note notes remark remarks comment comments source split annotator metadata
  meta timestamp created_at updated_at rejected`);
/** In a row that is a request, these are its settings. */
const REQUEST_KEYS = `model max_tokens max_completion_tokens temperature top_p top_k min_p
  seed stop n ignore_eos presence_penalty frequency_penalty response_format tools tool_choice
  parallel_tool_calls reasoning_effort priority cache_prompt chat_template_kwargs`.split(/\s+/);

/** A longer value is no label, unless it is copied from the input. */
const LABEL_WORDS = 4;

export type Row = Record<string, unknown>;

export interface ColumnOptions {
  /** The columns or keys of the user's message, with commas between. Default: by their names. */
  inputColumn?: string;
  /** Those of the answer. Several are the fields of a JSON object. Default: by their names. */
  answerColumns?: string[];
}

/** A row's keys, by what they are for. */
export interface Layout {
  system: string[];
  /** One that holds a chat, or those whose texts are joined as the user's message. */
  input: string[];
  /** Alpaca's earlier turns. */
  history: string[];
  answer: string[];
  settings: string[];
  unused: string[];
  /** Why there is no answer, although the row may have one. */
  doubt?: string;
}

/** A column headed `Order ID` is the key `order_id`. */
export function fieldName(key: string): string {
  return key.normalize().toLowerCase().replace(/[\s_-]/g, "");
}

function isInputName(key: string): boolean {
  return isAmong([...CHAT, "instruction", ...INPUT])(key);
}

export function isKnownName(key: string, { inputColumn = "", answerColumns = [] }: ColumnOptions) {
  const given = [inputColumn, ...inputColumn.split(","), ...answerColumns].map(fieldName);
  return isInputName(key) || isAmong([...SYSTEM, ...LEAD, ...ANSWERS.flat(), ...given])(key);
}

/** Whether a list under this key holds answers that are each right, and is not one answer. */
export function listsAlternatives(key: string): boolean {
  return isAmong([...ANSWERS[0], ...ANSWERS[1]])(key);
}

/** `place` starts an error. Only a row of JSON can be a request. */
export function layoutOf(
  keys: string[],
  place: string,
  options: ColumnOptions & { isJson: boolean },
): Layout {
  const twice = keys.find((key, at) => keys.map(fieldName).indexOf(fieldName(key)) !== at);
  if (twice) throw new InputError(`${place} has two columns named "${twice}": rename one`);
  const named = (name: string) => {
    const key = keys.find(isAmong([fieldName(name)]));
    if (key) return key;
    throw new InputError(`${place} has no column "${name}": it has ${listed(keys)}`);
  };
  const { inputColumn: given, answerColumns = [], isJson } = options;
  let answer = answerColumns.map(named);
  let free = keys.filter((key) => !answer.includes(key));
  const take = (taken: string[]) => (free = free.filter((key) => !taken.includes(key)), taken);
  const input = take(
    given ? (keys.includes(given) ? [given] : given.split(",")).map(named) : inputOf(free, place),
  );
  const system = take(free.filter(isAmong(SYSTEM)).slice(0, 1));
  const history = take(
    isJson && input.includes("instruction") ? free.filter(isAmong(["history"])) : [],
  );
  const isRequest = isJson && input.some(isAmong([...CHAT, "prompt", "input"]));
  const settings = take(isRequest ? free.filter((key) => REQUEST_KEYS.includes(key)) : []);
  let doubt;
  if (!answer.length) {
    // Beside its text, a label is that text's number.
    const hasText = free.some(isAmong(["labeltext", "labelname"]));
    const usable = free.filter((key) => !(hasText && fieldName(key) === "label"));
    const found = ANSWERS.map((group) => usable.filter(isAmong(group))).find(({ length }) =>
      length
    );
    if (found?.length === 1) answer = take(found);
    else if (found) doubt = `any of ${listed(found)} may be the answer`;
  }
  return { system, input, history, answer, settings, unused: free, doubt };
}

function inputOf(keys: string[], place: string): string[] {
  const chat = keys.filter(isAmong(CHAT));
  const lead = LEAD.flatMap((name) => keys.filter(isAmong([name])));
  // Alpaca's `text` is the whole row again, with its answer.
  const isAlpaca = ["instruction", "input"].every((name) => keys.some(isAmong([name])));
  const main = chat.length
    ? chat
    : keys.filter(isAmong(INPUT)).filter((key) => !isAlpaca || fieldName(key) !== "text");
  if (main.length > 1) {
    throw new InputError(
      `${place}: any of ${listed(main)} may be the input. Name one with --input-column, or ` +
        `several to be joined, as in --input-column ${main.join()}`,
    );
  }
  if (main.length || lead.some(isInputName)) return chat.length ? chat : [...lead, ...main];
  throw new InputError(
    `${place} has no "prompt", "text" or "messages", only ${listed(keys)}. Name the input with ` +
      `--input-column. If that line of a sheet is a row, put a header such as text,label above it`,
  );
}

/**
 * For a file in which no name says what the answer is. It is in the columns that are left, but for
 * ids and remarks. Several are the fields of a JSON object, if each looks like one.
 */
export function answerAmong(
  keys: string[],
  rows: { row: Row; input: string }[],
): Pick<Layout, "answer" | "doubt"> {
  const columns = keys.map((key) => {
    const cells = rows.map(({ row, input }) => ({ text: textOf(row[key]), input }))
      .filter(({ text }) => text);
    const texts = cells.map(({ text }) => text);
    const copies = cells.filter(({ text, input }) =>
      input.toLowerCase().includes(text.toLowerCase())
    );
    const isCopied = copies.length > cells.length / 2;
    const isUnique = !isCopied && new Set(texts).size === rows.length;
    const isId = ID.includes(fieldName(key)) ||
      isUnique && /[\W_](id|Id|ID)$|[a-z]I[Dd]$/.test(key);
    const isProse = (text: string) => text.split(/\s+/).length > LABEL_WORDS;
    return {
      key,
      isAside: isId || isAmong([...LEAD, ...INPUT, ...isCopied ? [] : REMARKS])(key),
      // Of a file with no header, the first row's label comes again further down.
      isValue: isProse(key) || /[?!]$/.test(key) && key.includes(" ") || texts.includes(key),
      isOdd: !isCopied &&
        (texts.some(isProse) || isUnique && texts.every((text) => /\d/.test(text))),
      meant: likeliestName(key, ["system", "instruction", "context"]),
    };
  }).filter(({ isAside }) => !isAside);
  const answer = columns.map(({ key }) => key);
  const odd = columns.find(({ isValue, isOdd, meant }) =>
    isValue || meant || isOdd && columns.length > 1
  );
  if (!odd) return { answer };
  const why = odd.isValue
    ? "looks like a value, so the header may be missing"
    : odd.meant
    ? `may be a slip for "${odd.meant}"`
    : "may be a remark or an id";
  return { answer: [], doubt: `${listed([odd.key])} ${why}` };
}

/** A cell or a JSON value as the model should read or write it. */
export function textOf(value: unknown): string {
  return typeof value === "string" ? value : (value ?? null) === null ? "" : JSON.stringify(value);
}

export function listed(keys: string[]): string {
  return keys.slice(0, 20).map((key) => JSON.stringify(key.slice(0, 60))).join(", ") || "nothing";
}

function isAmong(known: readonly string[]): (key: string) => boolean {
  return (key) => key !== "" && known.includes(fieldName(key));
}
