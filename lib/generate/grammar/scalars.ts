import type { CharSet } from "refa";
import type { Part } from "./conjunction.ts";
import { type Language, LanguageError, type Languages } from "./language.ts";
import { alt, ANY_CHARACTER, chars, type Expr, oneOf, range, seq } from "./rules.ts";

const INTEGER_DIGITS = 19;
/** With at most 15 digits, a decimal compares with a bound as the double that it parses to does. */
const DECIMAL_CHARACTERS = 16;
const DIGITS = range(48, 57);

const YEAR = "[12][0-9]{3}";
const DATE = `(${YEAR}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|` +
  "(0[13578]|1[02])-31)|(19|20)(0[48]|[2468][048]|[13579][26])-02-29|2000-02-29)";
const HOURS = "([01][0-9]|2[0-3]):[0-5][0-9]";
const TIME = `${HOURS}:[0-5][0-9](\\.[0-9]{1,6})?(Z|[+-]${HOURS})`;
const HOST = "[a-z0-9]+(-[a-z0-9]+)*(\\.[a-z0-9]+(-[a-z0-9]+)*)*\\.[a-z]{2,}";
const URI = `https?://${HOST}(/[\\w.~-]*)*(\\?[\\w.~=&-]*)?`;
const OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
const uuid = (version: string) =>
  `[0-9a-f]{8}-[0-9a-f]{4}-${version}[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}`;

/** For each format, the ordinary part of what it allows. */
export const FORMATS: Record<string, string> = {
  date: DATE,
  time: TIME,
  "date-time": `${DATE}T${TIME}`,
  duration: "P([0-9]{1,4}D|([0-9]{1,4}D)?T([0-9]{1,4}[HMS]|[0-9]{1,4}H[0-9]{1,2}M))",
  email: `[\\w+-]+(\\.[\\w+-]+)*@${HOST}`,
  hostname: "[a-z0-9]{1,20}(\\.[a-z0-9]{1,20}){0,2}\\.[a-z]{2,10}",
  uri: URI,
  "uri-reference": URI,
  uuid: uuid("[1-8]"),
  uuid4: uuid("4"),
  ipv4: `${OCTET}(\\.${OCTET}){3}`,
  ipv6: "[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}",
  password: "[^]*",
  binary: "[^]*",
  path: "[^\\0]*",
};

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
  // A half or a quarter divides every integer exactly, even in floating point.
  const isExact = (n: number) => Number.isInteger(integer && n < 1 ? Math.log2(n) : n);
  if (!divisors.every(isExact)) {
    throw new LanguageError("validators disagree on multiples of a fraction");
  }
  const digits = divisors.length ? 15 : INTEGER_DIGITS;
  const magnitudes = languages.and(
    ...integer || divisors.length ? [whole(`0|[1-9][0-9]{0,${digits - 1}}`)] : [
      whole("(0|[1-9][0-9]{0,14})(\\.[0-9]+)?"),
      whole(`.{1,${DECIMAL_CHARACTERS}}`),
    ],
    ...divisors.filter((divisor) => divisor > 1).map((divisor) => languages.multiples(divisor)),
  );
  /** Magnitudes of numbers with this sign that meet the bounds. */
  const within = (sign: 1 | -1) =>
    languages.and(
      magnitudes,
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
