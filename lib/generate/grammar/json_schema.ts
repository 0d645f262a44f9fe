// JSON Schema to grammar. The grammar may be narrower than its schema, and is never wider.
import { arrayFits, arrayRule } from "./arrays.ts";
import { Choices } from "./choices.ts";
import { excludedValues, lineage, listedValues, type Part } from "./conjunction.ts";
import { typeOf, typesOf } from "./conjunction.ts";
import type { SchemaDocument } from "./document.ts";
import { FORMATS } from "./formats.ts";
import { type Json, type JsonType, type Keywords, type Schema, Unenforceable } from "./keywords.ts";
import { type Language, LanguageError, type Languages } from "./language.ts";
import { JSON_OBJECT, objectFits, objectRule, type ObjectSyntax } from "./objects.ts";
import { alt, ANY_CHARACTER, chars, type Expr, NEVER, oneOf, optional } from "./rules.ts";
import { range, type Rules, seq } from "./rules.ts";
import { atLeast, atMost, jsonCharacter, NUMBER_KEYWORDS, numberFits } from "./scalars.ts";
import { numerals } from "./scalars.ts";

const DIGIT = chars(range(48, 57));
/** Where a pattern and a long maxLength together need too many states, the length gives way. */
const FALLBACK_LENGTHS = [256, 64, 32, 16];

/** How a value is written where that is not JSON. What lies inside the value is JSON again. */
export interface Syntax {
  /** Tells its rules from those of the same schemas in another syntax. */
  name: string;
  /** Only an object can be written, and in this way. */
  object?: ObjectSyntax;
  /** A string has no quotes or escapes, and must be one of these. */
  bareStrings?: Language;
}

export class SchemaConverter {
  readonly choices: Choices;

  /**
   * A value that cannot be held to its schema is left out, so that the output stays valid. If
   * `isLenient`, it is left free instead.
   */
  constructor(
    readonly rules: Rules,
    readonly languages: Languages,
    readonly document: SchemaDocument,
    readonly isLenient = false,
  ) {
    this.choices = new Choices(document, (reason) => this.omit(reason));
  }

  /** A value that fits all of the schemas. */
  value(schemas: Schema[], syntax: Syntax = { name: "JSON" }): Expr {
    if (schemas.includes(false)) return NEVER;
    const demands = schemas.filter((schema) => schema !== true);
    const scope = demands.length ? this.document.param : "";
    const ids = demands.map((schema) => this.document.idOf(schema));
    return this.rules.define(JSON.stringify([scope, syntax.name, ids]), () =>
      this.attempt(
        () => alt(...this.choices.cases(demands).map((parts) => this.#case(parts, syntax))),
        () => this.value([], syntax),
      ));
  }

  /** Runs `build`, which may meet a keyword that cannot be enforced. */
  attempt(build: () => Expr, free: () => Expr): Expr {
    try {
      return build();
    } catch (error) {
      if (!(error instanceof Unenforceable)) throw error;
      this.omit(error);
      return this.isLenient ? free() : NEVER;
    }
  }

  omit(reason: Unenforceable): void {
    this.rules.omissions.push(reason);
  }

  refusal(keyword: string, part: Part | undefined, why: string): Unenforceable {
    return new Unenforceable(this.document.param, keyword, part?.path ?? "#", why);
  }

  /** Runs `build`, and lays a language that is too hard at the door of this keyword. */
  blame<T>(keyword: string, part: Part | undefined, build: () => T): T {
    try {
      return build();
    } catch (error) {
      throw error instanceof LanguageError ? this.refusal(keyword, part, error.message) : error;
    }
  }

  /** The contents of the strings that fit. */
  strings(parts: Part[], maxLength = atMost(parts, "maxLength")): Language {
    const { languages } = this;
    const demands = parts.flatMap((part) => {
      const { pattern, notPattern, format = "" } = part.schema;
      return [
        ...pattern === undefined ? [] : [this.pattern(pattern, "pattern", part)],
        ...notPattern === undefined ? [] : [languages.not(this.pattern(notPattern, "not", part))],
        ...FORMATS.has(format) ? [languages.pattern(`^(${FORMATS.get(format)})$`)] : [],
      ];
    });
    const excluded = excludedValues(parts).filter((value) => typeof value === "string");
    return languages.and(
      languages.repeat(languages.character, atLeast(parts, "minLength"), maxLength),
      languages.not(languages.or(...excluded.map((text) => languages.text(text)))),
      ...demands,
    );
  }

  pattern(source: string, keyword: string, part: Part): Language {
    return this.blame(keyword, part, () => this.languages.pattern(source));
  }

  quoted(language: Language): Expr {
    return seq('"', this.languages.toRules(language, this.rules, jsonCharacter), '"');
  }

  /** True only if the value is valid. */
  fitsAll(value: Json, schemas: Schema[]): boolean {
    const constant = this.document.derive({ const: value });
    return this.choices.cases([...schemas, constant])
      .some((parts) => listedValues(parts)!.length && this.fits(value, parts));
  }

  /** For a value that `listedValues` gave. */
  fits(value: Json, parts: Part[]): boolean {
    if (typeof value === "number") return parts.every((part) => numberFits(value, part));
    if (typeof value === "string") {
      return this.blame("enum", parts[0], () => this.languages.has(this.strings(parts), value));
    }
    if (Array.isArray(value)) return arrayFits(this, value, parts);
    return typeof value !== "object" || !value || objectFits(this, value, parts);
  }

  /** Many `$ref`s share the rule of their target, since a part that only refers adds nothing. */
  #case(parts: Part[], syntax: Syntax): Expr {
    const { document } = this;
    const id = ({ source }: Part) => document.idOf(source);
    const ids = parts.some(({ schema }) => /unevaluated/.test(Object.keys(schema).join()))
      ? parts.map((part) => [document.param, part.isAside, lineage(part).map(id)])
      : parts.filter(({ schema }) => Object.keys(schema).some((name) => !INDIRECT.has(name)))
        .map((part) => isSimple(part) ? part.schema : [document.param, id(part)]);
    return this.rules.define(`case ${JSON.stringify([syntax.name, this.isLenient, ids])}`, () => {
      const values = listedValues(parts);
      const free = (types: JsonType[]) => alt(...types.map((t) => this.#ofType(t, [], syntax)));
      if (values) {
        const listed = () =>
          alt(...values.filter((v) => this.fits(v, parts)).map((v) => this.#literal(v, syntax)));
        return this.attempt(listed, () => free(typesOf(parts)));
      }
      const types = typesOf(parts);
      return alt(
        ...types.filter((type) => type !== "integer" || !types.includes("number")).map((type) =>
          this.attempt(() => this.#ofType(type, parts, syntax), () => free([type]))
        ),
      );
    });
  }

  #literal(value: Json, { object, bareStrings }: Syntax): Expr {
    if (object) return NEVER;
    if (typeof value !== "string" || !bareStrings) return JSON.stringify(value);
    return this.languages.has(bareStrings, value) ? value : NEVER;
  }

  #ofType(type: JsonType, parts: Part[], { object, bareStrings }: Syntax): Expr {
    if (object && type !== "object") return NEVER;
    if (type === "string") return this.#string(parts, bareStrings);
    if (type === "number" || type === "integer") return this.#number(parts, type === "integer");
    const excluded = excludedValues(parts).filter((value) => typeOf(value) === type);
    if (type === "boolean" || type === "null") {
      const values = type === "null" ? [null] : [true, false];
      return alt(...values.filter((value) => !excluded.includes(value)).map(String));
    }
    if (excluded.length) throw this.refusal("not", parts.at(-1), `it rules out one ${type}`);
    return type === "array"
      ? arrayRule(this, parts)
      : objectRule(this, parts, object ?? JSON_OBJECT);
  }

  #string(parts: Part[], bare?: Language): Expr {
    const { rules, languages } = this;
    const [min, max] = [atLeast(parts, "minLength"), atMost(parts, "maxLength")];
    const shaped = firstWith(parts, ["pattern", "notPattern", "notEnum"]) ??
      firstWith(parts.filter(({ schema }) => FORMATS.has(schema.format!)), ["format"]);
    if (!shaped && !bare) {
      if (min === 0 && max === Infinity) return this.quoted(languages.all);
      const character = rules.define("character", () => jsonCharacter(ANY_CHARACTER));
      const contents = () => rules.repeat(character, min, max);
      return seq('"', rules.define(`string ${min} ${max}`, contents), '"');
    }
    // Looking out for a closing tag multiplies the states of a length.
    if (bare && max < Infinity && max > FALLBACK_LENGTHS[1]) {
      bare = languages.and(bare, languages.pattern("^[^<]*$"));
    }
    const culprit = shaped ?? ["maxLength", parts[0]];
    const attempt = ([length, ...shorter]: number[]): Expr => {
      try {
        const strings = this.strings(parts, length);
        return bare
          ? languages.toRules(languages.and(strings, bare), rules, chars)
          : this.quoted(strings);
      } catch (error) {
        if (!(error instanceof LanguageError && shorter.length)) throw error;
        this.omit(this.refusal(...culprit, error.message));
        return attempt(shorter);
      }
    };
    const fallbacks = FALLBACK_LENGTHS.filter((n) => n >= min && n < max && !this.isLenient);
    return this.blame(...culprit, () => attempt([max, ...fallbacks]));
  }

  #number(parts: Part[], integer: boolean): Expr {
    const { rules, languages } = this;
    const fine = parts.find(({ schema: { multipleOf = 1 } }) => multipleOf % 0.25 !== 0);
    if (fine && !integer) {
      this.omit(this.refusal("multipleOf", fine, "validators disagree on its multiples"));
      const { multipleOf: _, ...schema } = fine.schema;
      if (this.isLenient) {
        return this.#number(parts.with(parts.indexOf(fine), { ...fine, schema }), false);
      }
    }
    const bounded = firstWith(parts, [...NUMBER_KEYWORDS, "notEnum"]);
    if (bounded) {
      const build = () => languages.toRules(numerals(languages, parts, integer), rules, chars);
      return this.blame(...bounded, build);
    }
    const whole = rules.define("integer", () => {
      const positive = seq(chars(range(49, 57)), rules.repeat(DIGIT, 0, 18));
      return seq(optional("-"), alt("0", positive));
    });
    return integer ? whole : rules.define("number", () =>
      seq(
        whole,
        optional(seq(".", rules.repeat(DIGIT, 1, 16))),
        optional(seq(chars(oneOf("eE")), optional(chars(oneOf("+-"))), DIGIT, optional(DIGIT))),
      ));
  }
}

/** Keywords whose demands are other parts of a case. */
const INDIRECT = new Set("$ref allOf anyOf oneOf not if then else dependents".split(" "));

/** It holds no other schema, so equal ones can share a rule. */
function isSimple({ schema }: Part): boolean {
  return Object.entries(schema).every(([name, value]) =>
    name === "type" || typeof value !== "object"
  );
}

function firstWith(parts: Part[], keywords: readonly (keyof Keywords)[]) {
  for (const keyword of keywords) {
    const part = parts.find(({ schema }) => keyword in schema);
    if (part) return [keyword.replace(/^not.*/, "not"), part] as [string, Part | undefined];
  }
}
