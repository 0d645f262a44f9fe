/** The filters, tests, methods and globals that chat templates use, with Python's results. */
import { parseExactJson } from "../../base/exact_json.ts";
import { brief, type Callable, compare, contains, type Dict, equal, fromJson } from "./values.ts";
import { isNumber, isTrue, itemsOf, numberOf, str, textOf, toJson, type Value } from "./values.ts";

/** As in Jinja's sandbox. */
const MAX_RANGE = 100_000;

type Table<Self = Value> = Record<string, (self: Self, ...rest: Value[]) => Value>;

/** The names of arguments, in their order, where templates pass them by name. */
const PARAMETERS: Record<string, string[]> = {
  tojson: ["ensure_ascii", "indent", "separators", "sort_keys"],
  default: ["default_value", "boolean"],
  indent: ["width", "first", "blank"],
  join: ["d", "attribute"],
  sort: ["reverse", "case_sensitive", "attribute"],
  dictsort: ["case_sensitive", "by", "reverse"],
  split: ["sep", "maxsplit"],
  replace: ["old", "new", "count"],
  int: ["default"],
  float: ["default"],
};

const strip = (start: boolean, end: boolean) => (text: string, set: Value) => {
  const isCut = (at: number) => set ? str(set).includes(text[at]) : !text[at].trim();
  let [from, to] = [0, text.length];
  while (start && from < to && isCut(from)) from++;
  while (end && from < to && isCut(to - 1)) to--;
  return text.slice(from, to);
};
const capitalize = (text: string) => text.charAt(0).toUpperCase() + text.slice(1).toLowerCase();

const STRING_METHODS: Table<string> = {
  strip: strip(true, true),
  lstrip: strip(true, false),
  rstrip: strip(false, true),
  upper: (text) => text.toUpperCase(),
  lower: (text) => text.toLowerCase(),
  capitalize,
  title: (text) => text.replace(/\p{L}+/gu, capitalize),
  startswith: (text, starts) => [starts].flat().some((start) => text.startsWith(textOf(start))),
  endswith: (text, ends) => [ends].flat().some((end) => text.endsWith(textOf(end))),
  join: (text, items) => itemsOf(items).map(textOf).join(text),
  split(text, separator, most = -1) {
    const parts = separator ? text.split(textOf(separator)) : text.match(/\S+\s*/g) ?? [];
    const rest = numberOf(most) < 0 ? [] : parts.splice(numberOf(most));
    const split = separator ? parts : parts.map((part) => part.trimEnd());
    return rest.length ? [...split, rest.join(str(separator ?? ""))] : split;
  },
  replace(text, old, fresh, most) {
    let left = numberOf(most ?? -1);
    return text.replaceAll(str(old), (same) => left && left-- ? str(fresh) : same);
  },
  format(text, ...values) {
    let next = 0;
    return text.replace(
      /\{\{|\}\}|\{(\d*)\}/g,
      (field, at) => at === undefined ? field[0] : str(values[at || next++]),
    );
  },
};

const DICT_METHODS: Table<Dict> = {
  get: (dict, key, otherwise = null) => dict.has(key) ? dict.get(key) : otherwise,
  items: (dict) => [...dict],
  keys: (dict) => [...dict.keys()],
  values: (dict) => [...dict.values()],
};

/** Jinja's sandbox forbids these, yet some templates that were written for other engines use them. */
const LIST_METHODS: Table<Value[]> = {
  append: (list, item) => (list.push(item), null),
  pop: (list, at = -1) => list.splice(numberOf(at), 1)[0],
};

const isIterable = (value: Value) =>
  value === undefined || typeof value === "string" || Array.isArray(value) || value instanceof Map;

const TESTS: Table = {
  defined: (value) => value !== undefined,
  undefined: (value) => value === undefined,
  none: (value) => value === null,
  true: (value) => value === true,
  false: (value) => value === false,
  boolean: (value) => typeof value === "boolean",
  string: (value) => typeof value === "string",
  number: (value) => isNumber(value) || typeof value === "boolean",
  integer: (value) => isNumber(value) && /^-?\d+$/.test(str(value)),
  float: (value) => isNumber(value) && !/^-?\d+$/.test(str(value)),
  mapping: (value) => value instanceof Map,
  iterable: isIterable,
  sequence: isIterable,
  callable: (value) => typeof value === "function",
  odd: (value) => numberOf(value) % 2 !== 0,
  even: (value) => numberOf(value) % 2 === 0,
  lower: (value) => str(value) === str(value).toLowerCase(),
  upper: (value) => str(value) === str(value).toUpperCase(),
  equalto: equal,
  eq: equal,
  "==": equal,
  ne: (a, b) => !equal(a, b),
  "!=": (a, b) => !equal(a, b),
  in: (part, whole) => contains(whole, part),
};

const pathOf = (item: Value, path: Value) =>
  path === undefined ? item : str(path).split(".").reduce(
    (value: Value, key) => member(value, /^\d+$/.test(key) ? Number(key) : key),
    item,
  );
const select = (keeps: boolean) => (items: Value, path: Value, name: Value, ...rest: Value[]) =>
  itemsOf(items).filter((item) => {
    const value = pathOf(item, path);
    return keeps === (name ? test(str(name), value, rest) : isTrue(value));
  });
const sort = (items: Value, reverse?: Value, keepsCase?: Value, path?: Value) => {
  const keyOf = (item: Value) => {
    const key = pathOf(item, path);
    return typeof key === "string" && !keepsCase ? key.toLowerCase() : key;
  };
  return itemsOf(items).sort((a, b) => compare(keyOf(a), keyOf(b)) * (reverse ? -1 : 1));
};
const pairsOf = (dict: Value): Value[] => {
  if (dict instanceof Map || dict === undefined) return [...dict ?? []];
  throw new TypeError(`it needs a mapping and finds ${brief(dict)}`);
};
const asFilter = (method: string) => (value: Value, ...rest: Value[]) =>
  STRING_METHODS[method](str(value), ...rest);
const toNumber = (round: (x: number) => number) => (value: Value, otherwise: Value = 0) => {
  const number = typeof value === "boolean" ? Number(value) : parseFloat(str(value));
  return Number.isNaN(number) ? otherwise : round(number);
};

const FILTERS: Table = {
  ...Object.fromEntries(
    ["upper", "lower", "capitalize", "title", "replace"].map((name) => [name, asFilter(name)]),
  ),
  trim: asFilter("strip"),
  string: str,
  safe: str,
  tojson: toJson,
  from_json: (text) => fromJson(parseExactJson(str(text), { keepSpelling: true })),
  default: (value, otherwise = "", ifFalse) =>
    value === undefined || (ifFalse && !isTrue(value)) ? otherwise : value,
  bool: isTrue,
  int: toNumber(Math.trunc),
  float: toNumber(Number),
  abs: (value) => Math.abs(numberOf(value)),
  indent(text, width = 4, first, blank) {
    const margin = typeof width === "string" ? width : " ".repeat(numberOf(width));
    return str(text).split("\n")
      .map((line, at) => (at ? line || blank : first) ? margin + line : line).join("\n");
  },
  list: itemsOf,
  length: (items) => Array.isArray(items) ? items.length : itemsOf(items).length,
  count: (items) => itemsOf(items).length,
  first: (items) => itemsOf(items)[0],
  last: (items) => itemsOf(items).at(-1),
  reverse: (items) => itemsOf(items).reverse(),
  unique: (items) => [...new Set(itemsOf(items))],
  min: (items) => sort(items)[0],
  max: (items) => sort(items, true)[0],
  join: (items, glue, path) =>
    itemsOf(items).map((item) => str(pathOf(item, path))).join(str(glue)),
  sort,
  items: pairsOf,
  dictsort: (dict, keepsCase, by, reverse) =>
    sort(pairsOf(dict), reverse, keepsCase, by === "value" ? 1 : 0),
  select: (items, name, ...rest) => select(true)(items, undefined, name, ...rest),
  reject: (items, name, ...rest) => select(false)(items, undefined, name, ...rest),
  selectattr: select(true),
  rejectattr: select(false),
};

function apply<Self>(table: Table<Self>, name: string, self: Self, given: Value[], named?: Dict) {
  if (!Object.hasOwn(table, name)) throw new TypeError(`Lathe's Jinja has no "${name}"`);
  const values = [...given];
  for (const [key, value] of named ?? []) {
    const at = PARAMETERS[name]?.indexOf(str(key)) ?? -1;
    if (at < 0) throw new TypeError(`Lathe's Jinja has no "${key}" in "${name}"`);
    values[at] = value;
  }
  return table[name](self, ...values);
}

export function test(name: string, value: Value, given: Value[] = []): boolean {
  return apply(TESTS, name, value, given) as boolean;
}

export function filter(name: string, value: Value, given: Value[] = [], named?: Dict): Value {
  if (name !== "map") return apply(FILTERS, name, value, given, named);
  return itemsOf(value).map((item) => {
    if (given.length) return filter(str(given[0]), item, given.slice(1), named);
    const found = pathOf(item, named?.get("attribute"));
    return found === undefined ? named?.get("default") : found;
  });
}

export function method(self: Value, name: string): Callable | undefined {
  const bound = <Self>(table: Table<Self>, self: Self): Callable | undefined =>
    Object.hasOwn(table, name)
      ? (given, named) => apply(table, name, self, given, named)
      : undefined;
  if (typeof self === "string") return bound(STRING_METHODS, self);
  if (Array.isArray(self)) return bound(LIST_METHODS, self);
  return self instanceof Map ? bound(DICT_METHODS, self) : undefined;
}

export function member(value: Value, key: Value): Value {
  if (value instanceof Map) return value.get(key);
  if (typeof key !== "number") return undefined;
  return Array.isArray(value)
    ? value.at(key)
    : typeof value === "string"
    ? [...value].at(key)
    : undefined;
}

export function strftime(format: string, now = new Date()): string {
  const part = (options: Intl.DateTimeFormatOptions) => now.toLocaleString("en-US", options);
  const fields: Record<string, () => string | number> = {
    Y: () => now.getFullYear(),
    y: () => now.getFullYear() % 100,
    m: () => now.getMonth() + 1,
    d: () => now.getDate(),
    H: () => now.getHours(),
    M: () => now.getMinutes(),
    S: () => now.getSeconds(),
    b: () => part({ month: "short" }),
    B: () => part({ month: "long" }),
    a: () => part({ weekday: "short" }),
    A: () => part({ weekday: "long" }),
  };
  return format.replace(
    /%(-?)(.)/g,
    (whole, bare, letter) =>
      letter === "%" ? "%" : String(fields[letter]?.() ?? whole).padStart(bare ? 0 : 2, "0"),
  );
}

const dict: Callable = ([pairs], named) =>
  new Map([...(pairs instanceof Map ? pairs : itemsOf(pairs)) as Dict, ...named]);

export const GLOBALS: Record<string, Value> = {
  true: true,
  True: true,
  false: false,
  False: false,
  none: null,
  None: null,
  dict,
  namespace: dict,
  strftime_now: ([format]) => strftime(str(format)),
  raise_exception([message]) {
    throw new Error(str(message));
  },
  range(given) {
    const [from, to, step = 1] = (given.length > 1 ? given : [0, ...given]).map(numberOf);
    const length = Math.ceil((to - from) / step);
    if (length > MAX_RANGE) throw new RangeError(`a range has more than ${MAX_RANGE} items`);
    return Array.from({ length }, (_, at) => from + at * step);
  },
};
