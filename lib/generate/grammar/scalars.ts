/** Strings and numbers: their bounds, and how JSON writes them. */
import type { CharSet } from "refa";
import { excludedValues, type Part } from "./conjunction.ts";
import { FORMATS } from "./formats.ts";
import { type Language, LanguageError, type Languages } from "./language.ts";
import { alt, ANY_CHARACTER, chars, type Expr, oneOf, optional, range, seq } from "./rules.ts";

const INTEGER_DIGITS = 19;
const MULTIPLE_DIGITS = 15;
/** With at most 15 digits, a decimal compares with a bound as the double that it parses to does. */
const DECIMAL_CHARACTERS = 16;
const DIGITS = range(48, 57);

/** All the whitespace that a value may have, in any one place. */
export const SPACE = optional(" ");
export const COMMA = seq(",", SPACE);

const SHORT_ESCAPES = {
  '"': '"',
  "\\": "\\",
  "\b": "b",
  "\f": "f",
  "\n": "n",
  "\r": "r",
  "\t": "t",
};
const UNESCAPED = ANY_CHARACTER.without(range(0, 0x1f).union(oneOf('"\\')));

/** The ways to write one of these characters inside a JSON string. */
export function jsonCharacter(set: CharSet): Expr {
  const letters = Object.entries(SHORT_ESCAPES).filter(([meant]) => set.has(meant.charCodeAt(0)));
  const escapes = [chars(oneOf(letters.map(([, letter]) => letter).join("")))];
  if (set.isSupersetOf(ANY_CHARACTER)) {
    // Surrogates are left out: alone they are no character, and in pairs they count as one.
    const hex = chars(oneOf("0123456789abcdefABCDEF"));
    const start = alt(
      seq(chars(oneOf("0123456789abcefABCEF")), hex),
      seq(chars(oneOf("dD")), chars(range(48, 55))),
    );
    escapes.push("/", seq("u", start, hex, hex));
  }
  return alt(chars(set.intersect(UNESCAPED)), seq("\\", alt(...escapes)));
}

/** The greatest of a keyword's values over all parts, and 0 without any. */
export function atLeast(parts: Part[], keyword: `min${"Length" | "Items" | "Properties"}`): number {
  return Math.max(0, ...parts.map(({ schema }) => schema[keyword] ?? 0));
}

export function atMost(parts: Part[], keyword: `max${"Length" | "Items" | "Properties"}`): number {
  return Math.min(...parts.map(({ schema }) => schema[keyword] ?? Infinity));
}

/** Whether a value that has begun can be made longer, as one that repeats another must be. */
export function canAlwaysGoOn(parts: Part[], type: "string" | "integer"): boolean {
  const limits = type === "string"
    ? ["pattern", "notPattern", "maxLength"]
    : [...NUMBER_KEYWORDS, "notEnum"];
  return !parts.some(({ schema }) =>
    ["const", "enum", ...limits].some((keyword) => keyword in schema) ||
    (type === "string" && FORMATS.has(schema.format!))
  );
}

export const NUMBER_KEYWORDS = [
  "multipleOf",
  "minimum",
  "maximum",
  "exclusiveMinimum",
  "exclusiveMaximum",
] as const;

export function numberFits(value: number, { schema }: Part): boolean {
  const { minimum = -Infinity, maximum = Infinity, multipleOf } = schema;
  const { exclusiveMinimum = -Infinity, exclusiveMaximum = Infinity } = schema;
  return value >= minimum && value <= maximum && value > exclusiveMinimum &&
    value < exclusiveMaximum && (!multipleOf || Number.isInteger(value / multipleOf));
}

/** The numerals, with no exponent, that meet every bound and `multipleOf`. */
export function numerals(languages: Languages, parts: Part[], integer: boolean): Language {
  const whole = (source: string) => languages.pattern(`^(${source})$`);
  const divisors = parts.flatMap(({ schema }) => schema.multipleOf ?? []);
  const steps = divisors.map(exactStep);
  const shift = Math.ceil(-Math.log10(Math.min(1, ...divisors)));
  const digits = steps.length ? MULTIPLE_DIGITS - shift : INTEGER_DIGITS;
  const fractions = integer ? [] : [["25", 0.25], ["50?", 0.5], ["75", 0.75]] as const;
  const endings = fractions.filter(([, value]) => steps.every((step) => value % step === 0));
  const ending = endings.length ? `(\\.(0|${endings.map(([text]) => text).join("|")}))?` : "";
  const magnitudes = languages.and(
    ...integer || steps.length ? [whole(`(0|[1-9][0-9]{0,${digits - 1}})${ending}`)] : [
      whole("(0|[1-9][0-9]{0,14})(\\.[0-9]+)?"),
      whole(`.{1,${DECIMAL_CHARACTERS}}`),
    ],
    ...steps.filter((step) => step > 1).map((step) => languages.multiples(step)),
  );
  const excluded = excludedValues(parts).filter((value) => typeof value === "number");
  const equalTo = (value: number) =>
    languages.and(below(languages, value, true), languages.not(below(languages, value, false)));
  /** Magnitudes of numbers with this sign that meet the bounds. */
  const within = (sign: 1 | -1) =>
    languages.and(
      magnitudes,
      ...excluded.map((value) => languages.not(equalTo(sign * value))),
      ...parts.flatMap(({ schema }) =>
        NUMBER_KEYWORDS.slice(1).filter((keyword) => keyword in schema).map((keyword) => {
          const isUpper = /maximum/i.test(keyword) === (sign === 1);
          const inclusive = !keyword.startsWith("exclusive");
          const under = below(languages, sign * schema[keyword]!, isUpper === inclusive);
          return isUpper ? under : languages.not(under);
        })
      ),
    );
  const negative = languages.and(within(-1), languages.pattern("[1-9]"));
  return languages.or(within(1), languages.cat(languages.text("-"), negative));
}

/**
 * A whole number, a half or a quarter, whose multiples every validator takes for multiples of
 * `divisor`. Most divide in floating point, where 0.07 is no multiple of 0.01, but 0.25 is.
 */
function exactStep(divisor: number): number {
  const count = Math.round(1 / divisor);
  if (count >= 1 && count <= 1e6) {
    // Within half of the last bit, a quotient rounds to the whole number.
    const error = BigInt(divisor * 2 ** 120) * BigInt(count) - 2n ** 120n;
    if (error <= 2n ** 66n && error >= -(2n ** 66n)) return count % 4 ? count % 2 ? 1 : 0.5 : 0.25;
  }
  const step = [1, 2, 4, 8].map((times) => divisor * times).find(Number.isInteger);
  if (!step) throw new LanguageError("validators disagree on its multiples");
  return step;
}

/** Among unsigned numerals without leading zeros, those under a bound. */
function below(languages: Languages, bound: number, orEqual: boolean): Language {
  if (bound < 0) return languages.none;
  if (bound >= 10 ** INTEGER_DIGITS) return languages.all;
  const [whole, fraction = ""] = plainDecimal(bound).split(".");
  const digit = languages.set(DIGITS);
  const lower = (than: string) =>
    than > "0" ? languages.set(range(48, 47 + +than)) : languages.none;
  const anyFraction = languages.or(languages.empty, languages.pattern("^\\."));
  // Each step reads one digit: a lower one settles it, and an equal one passes the question on.
  const tail = [...fraction].reduceRight(
    (rest, each) =>
      languages.or(
        languages.empty,
        languages.cat(lower(each), languages.all),
        languages.cat(languages.text(each), rest),
      ),
    orEqual ? languages.pattern("^0*$") : languages.none,
  );
  const afterWhole = languages.or(
    orEqual || fraction ? languages.empty : languages.none,
    languages.cat(languages.text("."), tail),
  );
  const sameLength = [...whole].reduceRight((rest, each, index) => {
    const left = whole.length - 1 - index;
    return languages.or(
      languages.cat(lower(each), languages.repeat(digit, left, left), anyFraction),
      languages.cat(languages.text(each), rest),
    );
  }, afterWhole);
  const shorter = languages.cat(languages.repeat(digit, 1, whole.length - 1), anyFraction);
  return languages.or(shorter, sameLength);
}

function plainDecimal(value: number): string {
  const [mantissa, exponent] = `${value}`.split("e-");
  return exponent ? `0.${"0".repeat(+exponent - 1)}${mantissa.replace(".", "")}` : mantissa;
}
