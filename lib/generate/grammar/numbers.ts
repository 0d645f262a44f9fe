/** The numbers that fit a view, judged in decimal, and the ways to write them. */
import { normalNumber } from "../../base/exact_json.ts";
import type { Formula } from "./formula.ts";
import type { Language } from "./language.ts";
import { Later, type Matcher, plainText } from "./matcher.ts";
import type { Solver } from "./solver.ts";
import { decimalText, keyOf, ONE, parseDecimal, SCALE, tenTo } from "./values.ts";
import { spend } from "./work.ts";

/** Before and after the point, unless the schema has longer numbers. A model may never stop. */
const [WHOLE_DIGITS, FRACTION_DIGITS] = [40, 24];
const FINER_THAN_DOUBLES = 10n ** 18n;
const NUMERAL = /^(-?)(0|[1-9]\d*)?(?:(?<=\d)\.(\d*))?(?:(?<=\d)[eE]([+-]?)(\d{0,3}))?$/;
const NUMERIC = new Set([..."0123456789+-.eE"].map((character) => character.charCodeAt(0)));

/** Magnitudes from `min` to `max`, both included. */
type Span = [min: bigint, max: bigint];

export class Numbers {
  readonly #listed?: bigint[];
  readonly #wholeDigits: number;
  readonly #fractionDigits: number;
  /** A client that reads doubles must find the number valid too, unless the schema is finer. */
  readonly #mindsDoubles: boolean;
  #hasFractions?: boolean;
  #numerals?: Language;

  constructor(private readonly solver: Solver, private readonly view: Formula) {
    const listed = solver.listed(view);
    this.#listed = listed && [...listed.values()] as bigint[];
    const texts = (listed ? [] : solver.atoms(view)).flatMap((atom) => {
      if (atom.op === "among") return [...atom.values.keys()];
      return [decimalText("step" in atom ? atom.step : "limit" in atom ? atom.limit : 0n)];
    });
    const longest = (side: number, least: number) =>
      texts.reduce((most, text) => Math.max(most, (text.split(".")[side] ?? "").length + 1), least);
    this.#wholeDigits = Math.min(SCALE - 2, longest(0, WHOLE_DIGITS));
    this.#fractionDigits = Math.min(SCALE, longest(1, FRACTION_DIGITS));
    this.#mindsDoubles = texts.every((text) =>
      !text.includes(".") || parseDecimal(`${+text}`) === parseDecimal(text)
    );
  }

  example(): bigint | undefined {
    if (this.#listed) return this.#listed[0];
    return this.#find(1n, this.#spans("")) ?? this.#find(-1n, this.#spans(""));
  }

  /** For a view that some number fits. */
  matcher(then: (value: bigint) => Matcher): Matcher {
    if (this.#listed) {
      this.#numerals ??= this.solver.languages.words(this.#listed.flatMap(spellings));
      return plainText(this.#numerals, (text) => then(parseDecimal(text)!));
    }
    const from = (text: string): Matcher => {
      let ended: [Matcher | undefined] | undefined;
      const end = () => {
        const value = ended || !/\d$/.test(text) ? undefined : this.#valueOf(text);
        return (ended ??= [value === undefined ? undefined : new Later(() => then(value))])[0];
      };
      return {
        get done() {
          return end()?.done ?? false;
        },
        next: (byte) => {
          if (!NUMERIC.has(byte)) return end()?.next(byte);
          const longer = text + String.fromCharCode(byte);
          return this.#canFinish(longer) ? from(longer) : undefined;
        },
      };
    };
    return from("");
  }

  #canFinish(text: string): boolean {
    const [, minus, whole = "", fraction, sign, exponent] = NUMERAL.exec(text) ?? [];
    if (minus === undefined) return false;
    if (fraction === undefined && exponent === undefined) {
      return this.#find(minus ? -1n : 1n, this.#spans(whole)) !== undefined;
    }
    // Typed clients fail on 1.0 and 1e3 where they expect an integer.
    const { solver } = this;
    this.#hasFractions ??= solver
      .isPossible(solver.and([this.view, solver.not(solver.multiple(ONE))]), "number");
    if (!this.#hasFractions) return false;
    if (exponent === undefined) {
      if (fraction.length > this.#fractionDigits) return false;
      const min = parseDecimal(`${whole}.${fraction}0`)!;
      const span: Span = [min, min + tenTo(-fraction.length) - 1n];
      return this.#find(minus ? -1n : 1n, [span]) !== undefined;
    }
    // Digits must fit as they stand. Or "50" would pass under a maximum of 1, and become 50e-2.
    if (!sign && !exponent) return this.#valueOf(text.slice(0, -1)) !== undefined;
    return (!!exponent && this.#valueOf(text) !== undefined) ||
      [..."0123456789"].some((digit) => this.#canFinish(text + digit));
  }

  /** Of a whole numeral, if it fits. */
  #valueOf(text: string): bigint | undefined {
    spend(4, "conditions");
    const value = parseDecimal(text);
    if (value === undefined || (!value && text[0] === "-")) return undefined;
    if (/e/i.test(text) && (!Number.isFinite(+text) || (value && !+text))) return undefined;
    return this.solver.holds(this.view, value) && this.#isSafe(value) ? value : undefined;
  }

  /** False if it fits as written, but not as the double that it would be read as. */
  #isSafe(value: bigint): boolean {
    if (!this.#mindsDoubles || value % ONE === 0n) return true;
    const rounded = Number(decimalText(value));
    const double = Number.isFinite(rounded) ? parseDecimal(`${rounded}`)! : value;
    const fits = (number: bigint) => this.solver.holds(this.view, number);
    return double === value || fits(double) || !fits(value);
  }

  /** The magnitudes whose whole part begins with these digits, in rising order. */
  #spans(digits: string): Iterable<Span> {
    const most = this.#wholeDigits;
    return {
      *[Symbol.iterator]() {
        if (digits === "" || digits === "0") return yield [0n, tenTo(digits ? 0 : most) - 1n];
        for (let more = 0, start = BigInt(digits); digits.length + more <= most; more++) {
          yield [start * tenTo(more), (start + 1n) * tenTo(more) - 1n];
        }
      },
    };
  }

  /** A number of this sign that fits. Zero counts as positive. */
  #find(sign: bigint, spans: Iterable<Span>): bigint | undefined {
    const { solver } = this;
    return solver.search(this.view, (literals) => {
      spend(4, "conditions");
      let [low, high, step] = [sign < 0n ? 1n : 0n, tenTo(SCALE), 1n];
      const [avoided, ruledOut] = [[] as bigint[], [] as Map<string, unknown>[]];
      let listed: bigint[] | undefined;
      for (const literal of literals) {
        const atom = literal.op === "not" ? literal.part : literal;
        const isNegated = atom !== literal;
        if (atom.op === "among" && !isNegated) listed = [...atom.values.values()] as bigint[];
        else if (atom.op === "among") ruledOut.push(atom.values);
        else if (atom.op === "multiple" && isNegated) avoided.push(atom.step);
        else if (atom.op === "multiple") step = commonMultiple(step, atom.step);
        else if (atom.op === "least" || atom.op === "most") {
          const [limit, gap] = [sign * atom.limit, isNegated ? 1n : 0n];
          const isLower = (atom.op === "least") !== isNegated === sign > 0n;
          if (isLower) low = greater(low, limit + gap);
          else high = -greater(-high, gap - limit);
        }
      }
      spans: for (const span of spans) {
        if (span[0] > high) break;
        const [min, max] = [greater(low, span[0]), -greater(-high, -span[1])];
        if (listed) {
          spend(listed.length / 16, "conditions");
          const found = listed.find((value) =>
            sign * value >= min && sign * value <= max &&
            literals.every((each) => solver.holds(each, value)) && this.#isSafe(value)
          );
          if (found !== undefined) return found;
          continue;
        }
        // The first few multiples of the step, with ever more digits after the point.
        for (let digits = 0, last = 0n; min <= max && digits <= this.#fractionDigits; digits++) {
          const unit = commonMultiple(step, tenTo(-digits));
          if (unit !== last && avoided.every((each) => unit % each)) {
            let [magnitude, left] = [(min + unit - 1n) / unit * unit, 4 + 8 * avoided.length];
            for (; magnitude <= max && left; magnitude += unit) {
              spend(1, "conditions");
              const value = sign * magnitude;
              if (ruledOut.some((list) => list.has(keyOf(value)))) continue;
              const fits = avoided.every((each) => value % each);
              if (fits && this.#isSafe(value)) return value;
              // Further digits would not change the double.
              if (fits && unit * FINER_THAN_DOUBLES < magnitude) continue spans;
              left--;
            }
          }
          if ((last = unit) === step) break;
        }
      }
    });
  }
}

/** In full, and with an exponent where JavaScript would use one. */
function spellings(value: bigint): string[] {
  const text = decimalText(value);
  const isLong = /^-?(\d{22}|0\.0{6})/.test(text);
  if (!isLong) return [text];
  const isDouble = Number.isFinite(+text) && parseDecimal(`${+text}`) === value;
  return [text, isDouble ? `${+text}` : normalNumber(text)];
}

const greater = (a: bigint, b: bigint) => a > b ? a : b;

function commonMultiple(a: bigint, b: bigint): bigint {
  let [divisor, rest] = [a, b];
  while (rest) [divisor, rest] = [rest, divisor % rest];
  return a / divisor * b;
}
