// JSON Schema to grammar. The grammar may be narrower than its schema, and is never wider.
import { branches, child, type Conjunction, listedValues, type Located } from "./conjunction.ts";
import { type Part, SchemaDocument, typeOf, typesOf } from "./conjunction.ts";
import type { Json, JsonType, Keywords } from "./keywords.ts";
import { type Language, LanguageError, type Languages } from "./language.ts";
import { objectRule } from "./objects.ts";
import { alt, ANY_CHARACTER, chars, type Expr, NEVER, oneOf, optional } from "./rules.ts";
import { range, type Rules, seq, SPACE } from "./rules.ts";
import { atLeast, atMost, FORMATS, jsonCharacter, NUMBER_KEYWORDS, numberFits } from "./scalars.ts";
import { numerals } from "./scalars.ts";

const DIGIT = chars(range(48, 57));
/** Where a pattern and a long maxLength together need too many states, the length gives way. */
const FALLBACK_LENGTHS = [64, 32];
const STRUCTURAL = /items|properties|required|propertyNames/i;

export class SchemaConverter {
  readonly document: SchemaDocument;

  /** `scope` tells this schema's rules from those of others in the same grammar. */
  constructor(
    readonly rules: Rules,
    readonly languages: Languages,
    schema: unknown,
    private readonly scope = rules.param,
  ) {
    this.document = new SchemaDocument(schema, scope);
  }

  root(): Expr {
    return this.value([{ schema: this.document.root, path: "#" }]);
  }

  /** A value that fits all of the schemas. */
  value(schemas: Located[]): Expr {
    return this.#rule(this.document.gather(schemas), []);
  }

  /** The contents of the strings that fit. */
  strings(parts: Part[], maxLength = atMost(parts, "maxLength")): Language {
    const { languages } = this;
    const demands = parts.flatMap((part) => {
      const { pattern, format } = part.schema;
      const known = format !== undefined && Object.hasOwn(FORMATS, format);
      // Zod names formats of its own, and spells each out in a pattern beside it.
      if (format !== undefined && !known && !firstWith(parts, ["pattern"])) {
        this.document.refuse(
          "format",
          part,
          `${format} is none of ${Object.keys(FORMATS).join(", ")}`,
        );
      }
      return [
        ...pattern === undefined ? [] : [this.pattern(pattern, "pattern", part)],
        ...known ? [languages.pattern(`^(${FORMATS[format]})$`)] : [],
      ];
    });
    const length = languages.repeat(languages.character, atLeast(parts, "minLength"), maxLength);
    return languages.and(length, ...demands);
  }

  pattern(source: string, keyword: string, part: Part): Language {
    return this.blame(keyword, part, () => this.languages.pattern(source));
  }

  quoted(language: Language): Expr {
    return seq('"', this.languages.toRules(language, this.rules, jsonCharacter), '"');
  }

  /** Runs `build`, and lays a language that is too hard at the door of this keyword. */
  blame<T>(keyword: string, part: Part, build: () => T): T {
    try {
      return build();
    } catch (error) {
      if (error instanceof LanguageError) this.document.refuse(keyword, part, error.message);
      throw error;
    }
  }

  /** `decided` holds the anyOf and oneOf whose branch is already among the parts. */
  #rule(parts: Conjunction, decided: string[]): Expr {
    if (!parts) return NEVER;
    const key = JSON.stringify([parts.length && this.scope, parts.map((p) => p.path), decided]);
    return this.rules.define(key, () => {
      for (const part of parts) {
        for (const keyword of ["anyOf", "oneOf"] as const) {
          const choice = `${part.path}/${keyword}`;
          if (!part.schema[keyword] || decided.includes(choice)) continue;
          const options = branches(part, keyword).map((b) => this.document.gather([b], parts));
          if (keyword === "oneOf") this.#requireDisjoint(part, options);
          return alt(...options.map((option) => this.#rule(option, [...decided, choice])));
        }
      }
      const types = typesOf(parts);
      const values = listedValues(parts)?.filter((value) => types.includes(typeOf(value)));
      if (values) {
        return alt(...values.filter((v) => this.#fits(v, parts)).map((v) => JSON.stringify(v)));
      }
      const distinct = types.filter((type) => type !== "integer" || !types.includes("number"));
      return alt(...distinct.map((type) => this.#ofType(type, parts)));
    });
  }

  #requireDisjoint(part: Part, options: Conjunction[]): void {
    this.rules.spend(options.length ** 2 / 2);
    options.forEach((a, index) => {
      if (options.slice(0, index).every((b) => this.document.areDisjoint(a, b))) return;
      this.document.refuse("oneOf", part, "a value might fit two branches; use anyOf");
    });
  }

  #fits(value: Json, parts: Part[]): boolean {
    if (typeof value === "number") return parts.every((part) => numberFits(value, part));
    if (typeof value === "string") {
      const language = this.strings(parts);
      return this.blame("enum", parts[0], () => this.languages.has(language, value));
    }
    for (const part of typeof value === "object" && value ? parts : []) {
      const keyword = Object.keys(part.schema).find((name) => STRUCTURAL.test(name));
      if (keyword) this.document.refuse(keyword, part, "it stands beside a const or enum");
    }
    return true;
  }

  #ofType(type: JsonType, parts: Part[]): Expr {
    if (type === "object") return objectRule(this, parts);
    if (type === "array") return this.#array(parts);
    if (type === "string") return this.#string(parts);
    if (type === "boolean") return alt("true", "false");
    return type === "null" ? "null" : this.#number(parts, type === "integer");
  }

  #string(parts: Part[]): Expr {
    const [min, max] = [atLeast(parts, "minLength"), atMost(parts, "maxLength")];
    const shaped = firstWith(parts, ["pattern", "format"]);
    if (!shaped) {
      if (min === 0 && max === Infinity) return this.quoted(this.languages.all);
      const character = this.rules.define("character", () => jsonCharacter(ANY_CHARACTER));
      const contents = () => this.rules.repeat(character, min, max);
      return seq('"', this.rules.define(`string ${min} ${max}`, contents), '"');
    }
    const attempt = ([length, ...shorter]: number[]): Expr => {
      try {
        return this.quoted(this.strings(parts, length));
      } catch (error) {
        if (error instanceof LanguageError && shorter.length) return attempt(shorter);
        throw error;
      }
    };
    const fallbacks = FALLBACK_LENGTHS.filter((n) => n >= min && n < max && max < Infinity);
    return this.blame(...shaped, () => attempt([max, ...fallbacks]));
  }

  #number(parts: Part[], integer: boolean): Expr {
    const { rules, languages } = this;
    const bounded = firstWith(parts, NUMBER_KEYWORDS);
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

  #array(parts: Part[]): Expr {
    const [min, max] = [atLeast(parts, "minItems"), atMost(parts, "maxItems")];
    const unique = parts.find(({ schema }) => schema.uniqueItems);
    if (unique && max > 1) return this.#set(unique, parts, min, max);
    const count = Math.min(max, Math.max(0, ...parts.map((part) => itemsOf(part).prefix.length)));
    const item = (index: number) =>
      this.value(parts.flatMap((part) => itemsOf(part).prefix[index] ?? itemsOf(part).rest));
    const comma = seq(",", SPACE);
    const head = Math.max(count, Math.min(1, max));
    let rest = this.rules.repeat(seq(comma, item(head)), Math.max(0, min - head), max - head);
    for (let index = head - 1; index >= 0; index--) {
      const more = seq(index ? comma : "", item(index), rest);
      rest = this.rules.name(index < min ? more : optional(more));
    }
    return seq("[", rest, "]");
  }

  /** Listed values are distinct if they come in their listed order. No grammar can do more. */
  #set(unique: Part, parts: Part[], min: number, max: number): Expr {
    const items = this.document.gather(parts.flatMap((part) => itemsOf(part).rest)) ?? [];
    const listed = listedValues(items);
    const isPlain = !firstWith(items, ["anyOf", "oneOf"]) &&
      parts.every((part) => !itemsOf(part).prefix.length);
    if (!listed || !isPlain || listed.some((value) => typeof value === "object" && value)) {
      this.document.refuse("uniqueItems", unique, "it needs items that an enum lists");
    }
    const values = [...new Set(listed)].filter((value) =>
      typesOf(items).includes(typeOf(value)) && this.#fits(value, items)
    );
    const id = this.rules.bodies.length;
    const from = (index: number, count: number): Expr => {
      if (index === values.length || count === max) return count >= min ? "" : NEVER;
      const counted = max >= values.length ? Math.min(count + 1, Math.max(min, 1)) : count + 1;
      return this.rules.define(`set ${id} ${index} ${count}`, () => {
        const item = seq(count ? seq(",", SPACE) : "", JSON.stringify(values[index]));
        return alt(seq(item, from(index + 1, counted)), from(index + 1, count));
      });
    };
    return seq("[", from(0, 0), "]");
  }
}

function firstWith(parts: Part[], keywords: readonly (keyof Keywords)[]) {
  for (const keyword of keywords) {
    const part = parts.find(({ schema }) => keyword in schema);
    if (part) return [keyword, part] as [string, Part];
  }
}

/** Draft 7 wrote a tuple as `items` and `additionalItems`. */
function itemsOf(part: Part): { prefix: Located[]; rest: Located[] } {
  const [prefix, rest] = Array.isArray(part.schema.items)
    ? ["items", "additionalItems"] as const
    : ["prefixItems", "items"] as const;
  return {
    prefix: (part.schema[prefix] as unknown[] ?? []).map((_, index) => child(part, prefix, index)),
    rest: rest in part.schema ? [child(part, rest)] : [],
  };
}
