/** From JSON Schema to a formula that holds of just the valid values. */
import type { SchemaDocument } from "./document.ts";
import { FORMATS } from "./formats.ts";
import { FALSE, type Formula, type Formulas, TRUE } from "./formula.ts";
import { type Keywords, malformed, type Schema, Unenforceable } from "./keywords.ts";
import { PatternError } from "./pattern.ts";
import { type Evaluator, unevaluatedItems, unevaluatedProperties } from "./unevaluated.ts";
import { type Kind, ONE, SCALE, toValue, type Value } from "./values.ts";
import { spend } from "./work.ts";

export interface ReadOptions {
  /** Is given the reading of each inner schema, so that its faults are found before it is needed. */
  defer?(task: () => void): void;
  /** With this, a keyword that cannot be enforced is left free instead of refused. */
  omit?(reason: Unenforceable): void;
}

export function readSchema(
  formulas: Formulas,
  document: SchemaDocument,
  options: ReadOptions,
): Formula {
  return new SchemaReader(formulas, document, options).read(document.root);
}

class SchemaReader {
  /** Null while it is being read. */
  readonly #read = new Map<object, Formula | null>();
  readonly #inner = new Map<object, Formula>();

  constructor(
    private readonly f: Formulas,
    private readonly document: SchemaDocument,
    private readonly options: ReadOptions,
  ) {}

  read(source: Schema): Formula {
    if (typeof source === "boolean") return source ? TRUE : FALSE;
    const known = this.#read.get(source);
    if (known) return known;
    const { f, document } = this;
    if (known === null) {
      throw malformed(document.param, "$ref", document.pathOf(source)!, "it leads back to itself");
    }
    spend(4, "size");
    this.#read.set(source, null);
    try {
      const schema = document.keywordsOf(source);
      for (const keyword of schema.unsupported) {
        this.#giveUp(keyword, source, "it is not supported");
      }
      const formula = f.and([
        this.#style(schema, source),
        ...this.#anyKind(schema, source),
        f.when("number", this.#number(schema, source)),
        f.when("string", this.#string(schema, source)),
        f.when("array", this.#array(schema)),
        f.when("object", this.#object(schema, source)),
        ...this.#inPlace(schema, source),
        ...this.#unevaluated(schema, source),
      ]);
      this.#read.set(source, formula);
      return formula;
    } catch (error) {
      this.#read.delete(source);
      throw error;
    }
  }

  /** The schema of a property or an item. */
  #inside(source: Schema): Formula {
    if (typeof source === "boolean") return this.read(source);
    return this.#inner.getOrInsertComputed(source, () => {
      const formula = this.f.lazy(() => this.read(source));
      this.options.defer?.(() => formula.part);
      return formula;
    });
  }

  #style(schema: Keywords, source: object): Formula {
    const { properties, required = [], items, type } = schema;
    const invited = schema.additionalProperties || schema.unevaluatedProperties
      ? TRUE
      : this.f.or(this.#keyPatterns(schema, source));
    const implied = type || !properties === !items ? undefined : items ? "array" : "object";
    if (!properties && !required.length && invited === FALSE && !implied) return TRUE;
    // At the top, as in a tool that takes no arguments, an empty list means what it says.
    const keys = Object.keys(properties ?? {});
    const names = keys.length || (properties && source === this.document.root) ? keys : undefined;
    return this.f.fresh({ op: "style", style: { names, required, invited, implied } });
  }

  #anyKind(schema: Keywords, source: object): Formula[] {
    const { f } = this;
    const types = [schema.type ?? []].flat();
    const kinds = types.map((type): Kind => type === "integer" ? "number" : type);
    const isWhole = types.includes("integer") && !types.includes("number");
    const among = (keyword: string, list: unknown[]) =>
      this.#exact(keyword, source, list, (values) => f.among(values as Value[]));
    return [
      schema.type ? f.type(...kinds) : TRUE,
      f.when("number", isWhole ? [f.multiple(ONE)] : []),
      "const" in schema ? among("const", [schema.const]) : TRUE,
      schema.enum ? among("enum", schema.enum) : TRUE,
    ];
  }

  #number(schema: Keywords, source: object): Formula[] {
    const { f } = this;
    const meanings: Record<string, (number: bigint) => Formula> = {
      minimum: (limit) => f.bound("least", limit),
      maximum: (limit) => f.bound("most", limit),
      exclusiveMinimum: (limit) => f.not(f.bound("most", limit)),
      exclusiveMaximum: (limit) => f.not(f.bound("least", limit)),
      multipleOf: (step) => f.multiple(step),
    };
    return Object.keys(meanings).filter((keyword) => keyword in schema).map((keyword) =>
      this.#exact(
        keyword,
        source,
        schema[keyword as "minimum"],
        (n) => meanings[keyword](n as bigint),
      )
    );
  }

  #string({ minLength = 0, maxLength = Infinity, pattern, format }: Keywords, source: object) {
    const { f, f: { languages } } = this;
    const lengths = languages.repeat(languages.character, minLength, maxLength);
    return [
      lengths === languages.all ? TRUE : f.text(lengths),
      pattern === undefined ? TRUE : this.#pattern("pattern", source, pattern),
      FORMATS.has(format!) ? f.text(languages.pattern(`^(?:${FORMATS.get(format!)})$`)) : TRUE,
    ];
  }

  #array(schema: Keywords): Formula[] {
    const { f } = this;
    const { prefixItems = [], items = true, contains, minContains = 1 } = schema;
    const each = (item: Schema, from: number, to: number) =>
      f.items(f.not(this.#inside(item)), 0, from, to);
    const count = (value: Formula, min = 0, max = Infinity) =>
      f.and([f.not(f.items(value, min - 1)), f.items(value, max)]);
    return [
      ...prefixItems.map((item, at) => each(item, at, at + 1)),
      each(items, prefixItems.length, Infinity),
      count(TRUE, schema.minItems, schema.maxItems),
      contains === undefined
        ? TRUE
        : count(this.#inside(contains), minContains, schema.maxContains),
      schema.uniqueItems ? f.unique : TRUE,
    ];
  }

  #object(schema: Keywords, source: object): Formula[] {
    const { f } = this;
    const { properties = {}, patternProperties = {}, additionalProperties = true } = schema;
    const { required = [], propertyNames = true, minProperties = 0, maxProperties } = schema;
    const patterns = this.#keyPatterns(schema, source);
    const others = () => f.not(f.or([f.among(Object.keys(properties)), ...patterns]));
    return [
      ...Object.entries(properties).map(([name, each]) => f.members(name, this.#inside(each))),
      ...Object.values(patternProperties).map((each, at) =>
        patterns[at] === TRUE ? TRUE : f.members(patterns[at], this.#inside(each))
      ),
      additionalProperties === true
        ? TRUE
        : f.members(others(), this.#inside(additionalProperties)),
      ...required.map((name) => f.has(name)),
      f.members(f.not(this.#inside(propertyNames)), FALSE),
      f.not(f.size(minProperties - 1)),
      maxProperties === undefined ? TRUE : f.size(maxProperties),
    ];
  }

  /** The other schemas that apply to the same value. */
  #inPlace(schema: Keywords, source: object): Formula[] {
    const { f } = this;
    const { allOf = [], anyOf, oneOf, not = false, dependents = [] } = schema;
    const read = (each: Schema) => this.read(each);
    const conditions = dependents.map(([name, demand]) =>
      f.or([f.not(this.#present(name)), read(demand)])
    );
    if (schema.if !== undefined) {
      const [test, then, otherwise] = [schema.if, schema.then ?? true, schema.else ?? true].map(
        read,
      );
      conditions.push(f.or([f.not(test), then]), f.or([test, otherwise]));
    }
    return [
      ...[...this.#targets(schema, source), ...allOf].map(read),
      anyOf ? f.or(anyOf.map(read)) : TRUE,
      oneOf ? f.fresh({ op: "one", parts: oneOf.map(read) }) : TRUE,
      f.not(read(not)),
      ...conditions.map((part) => f.fresh({ op: "aside", part })),
    ];
  }

  #unevaluated(schema: Keywords, source: object): Formula[] {
    const { f } = this;
    const { unevaluatedItems: items = true, unevaluatedProperties: properties = true } = schema;
    if (items === true && properties === true) return [];
    const evaluators = this.#evaluators(source, TRUE, true);
    return [
      items === true ? TRUE : unevaluatedItems(f, evaluators, this.#inside(items)),
      properties === true ? TRUE : unevaluatedProperties(f, evaluators, this.#inside(properties)),
    ];
  }

  #evaluators(source: Schema, guard: Formula, isOwner = false): Evaluator[] {
    if (typeof source === "boolean") return [];
    spend(4, "conditions");
    const { f } = this;
    const schema = this.document.keywordsOf(source);
    const { allOf = [], anyOf = [], oneOf = [], dependents = [], contains } = schema;
    const under = (test: Formula, each: Schema = true) =>
      this.#evaluators(each, f.and([guard, test]));
    const takesAll = (own?: Schema, unevaluated?: Schema) =>
      own !== undefined || (!isOwner && unevaluated !== undefined);
    const test = this.read(schema.if ?? false);
    const own = {
      guard,
      names: Object.keys(schema.properties ?? {}),
      keys: takesAll(schema.additionalProperties, schema.unevaluatedProperties)
        ? TRUE
        : f.or(this.#keyPatterns(schema, source)),
      count: schema.prefixItems?.length ?? 0,
      items: takesAll(schema.items, schema.unevaluatedItems)
        ? TRUE
        : this.#inside(contains ?? false),
    };
    return [
      own,
      ...[...this.#targets(schema, source), ...allOf].flatMap((each) => under(TRUE, each)),
      ...[...anyOf, ...oneOf].flatMap((each) => under(this.read(each), each)),
      ...dependents.flatMap(([name, demand]) => under(this.#present(name), demand)),
      ...schema.if === undefined ? [] : [
        ...under(test, schema.if),
        ...under(test, schema.then),
        ...under(f.not(test), schema.else),
      ],
    ];
  }

  #present(name: string): Formula {
    return this.f.not(this.f.when("object", [this.f.members(name, FALSE)]));
  }

  #targets(schema: Keywords, source: object): Schema[] {
    return (["$ref", "$dynamicRef", "$recursiveRef"] as const).flatMap((keyword) => {
      const ref = schema[keyword];
      if (ref === undefined) return [];
      const target = this.document.resolve(ref, source);
      const isAmbiguous = keyword !== "$ref" && this.document.isAmbiguous(ref);
      if (target !== undefined && !isAmbiguous) return [target];
      const why = isAmbiguous ? "several anchors have its name" : "it leads outside the schema";
      this.#giveUp(keyword, source, why);
      return [];
    });
  }

  /** One that is left free covers every key, and asks nothing of it. */
  #keyPatterns({ patternProperties = {} }: Keywords, source: object): Formula[] {
    return Object.keys(patternProperties)
      .map((each) => this.f.when("string", [this.#pattern("patternProperties", source, each)]));
  }

  #pattern(keyword: string, source: object, pattern: string): Formula {
    try {
      return this.f.text(this.f.languages.pattern(pattern));
    } catch (error) {
      if (!(error instanceof PatternError)) throw error;
      return this.#giveUp(keyword, source, error.message);
    }
  }

  #exact(keyword: string, source: object, json: unknown, use: (value: Value) => Formula): Formula {
    let fits = true;
    const value = toValue(json, () => fits = false);
    return fits ? use(value) : this.#giveUp(keyword, source, `a number has over ${SCALE} digits`);
  }

  #giveUp(keyword: string, source: object, why: string): Formula {
    const { document, options: { omit } } = this;
    const reason = new Unenforceable(document.param, keyword, document.pathOf(source)!, why);
    if (!omit) throw reason;
    omit(reason);
    return TRUE;
  }
}
