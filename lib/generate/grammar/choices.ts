/** Multiplies out anyOf, oneOf, if, not and dependencies, into conjunctions with no choice left. */
import { type Conjunction, gather, isEmpty, listedValues, type Part } from "./conjunction.ts";
import { propertySchemas, requiredNames } from "./conjunction.ts";
import type { SchemaDocument } from "./document.ts";
import { type Schema, Unenforceable } from "./keywords.ts";
import { violations } from "./negation.ts";

/** Past this many cases, a condition takes only its first way. A union always takes all of its. */
const ENOUGH_CASES = 24;
/** For all values of a schema together. */
const MAX_STEPS = 10_000;
const MAX_LOOKAHEAD_DEPTH = 3;

interface Choice {
  keyword: string;
  part: Part;
  /** Each way is some schemas to add. */
  ways(parts: Part[]): Schema[][];
}

export class Choices {
  #steps = 0;

  /** `omit` hears of each case that is left out though values may fit it. */
  constructor(
    private readonly document: SchemaDocument,
    private readonly omit: (reason: Unenforceable) => void,
  ) {}

  /** Whatever fits one of these fits all of the schemas. */
  cases(schemas: Schema[]): Part[][] {
    return this.#cases(schemas, Infinity, 0);
  }

  #cases(schemas: Schema[], limit: number, depth: number): Part[][] {
    const { document } = this;
    const cases: Part[][] = [];
    const visit = (parts: Part[], decided: Set<string>, isTyped: boolean): void => {
      const choice = this.#next(parts, decided, isTyped);
      if (!choice && !isTyped) {
        const typed = gather(document, [impliedType(document, parts)], parts)!;
        return visit(typed, decided, true);
      }
      if (!choice) return void cases.push(parts);
      const { keyword, part, ways } = choice;
      const [before, isUnion] = [cases.length, keyword.endsWith("Of")];
      const next = new Set(decided).add(this.#key(choice));
      for (const way of ways(parts)) {
        const isEnough = !isUnion && cases.length > before && cases.length >= ENOUGH_CASES;
        if (isEnough && !depth) this.omit(this.#refusal(choice, "it has too many cases"));
        if (isEnough || cases.length >= limit) break;
        if (++this.#steps > MAX_STEPS) throw this.#refusal(choice, "it has too many cases");
        const more = this.#add(way, parts, part, keyword === "not" || part.isAside);
        if (more && this.#mayFit(more, depth)) visit(more, next, isTyped);
      }
      if (keyword === "not" && cases.length === before && !depth) deadEnd ??= choice;
    };
    let deadEnd: Choice | undefined;
    const parts = gather(document, schemas);
    if (parts) visit(parts, new Set(), false);
    if (!cases.length && deadEnd && !isTrivial(deadEnd.part.schema.not!)) {
      const { part } = deadEnd;
      const keyword = document.pathOf(part.source) || !part.parent?.schema.oneOf ? "not" : "oneOf";
      throw this.#refusal({ ...deadEnd, keyword }, "Lathe finds no value that is sure to meet it");
    }
    return cases;
  }

  #add(way: Schema[], parts: Part[], parent: Part, isAside: boolean): Conjunction {
    try {
      return gather(this.document, way, parts, parent, isAside);
    } catch (error) {
      if (!(error instanceof Unenforceable)) throw error;
      this.omit(error);
    }
  }

  /** Looks into required properties, so that the cases that count are not crowded out. */
  #mayFit(parts: Part[], depth: number): boolean {
    if (isEmpty(this.document, parts)) return false;
    const { schema, isAside } = parts.at(-1) ?? {};
    if (!isAside || !schema?.properties || depth >= MAX_LOOKAHEAD_DEPTH) return true;
    return [...requiredNames(parts.slice(-1))].every((name) =>
      this.#cases(propertySchemas(parts, name), 1, depth + 1).length
    );
  }

  /** Unions come first, and negations last, when most is known of the value. */
  #next(parts: Part[], decided: Set<string>, isTyped: boolean): Choice | undefined {
    for (const list of [this.#unions, ...isTyped ? [this.#conditions, this.#negations] : []]) {
      for (const part of parts) {
        const choice = list.call(this, part).find((each) => !decided.has(this.#key(each)));
        if (choice) return choice;
      }
    }
  }

  #unions(part: Part): Choice[] {
    const { anyOf, oneOf } = part.schema;
    const choices: Choice[] = [];
    if (anyOf) choices.push({ keyword: "anyOf", part, ways: () => anyOf.map((each) => [each]) });
    const alone = (parts: Part[]) => {
      const cases = oneOf!.map((branch) => this.#add([branch], parts, part, part.isAside));
      // Most branches are told apart by a type or a constant, and need no negation.
      const rivals = (own: Part[], at: number) =>
        oneOf!.filter((other, index) => index !== at && !this.#excludes(own, other));
      return cases.flatMap((own, at) =>
        own ? [[oneOf![at], ...rivals(own, at).map((not) => this.document.derive({ not }))]] : []
      );
    };
    if (oneOf) choices.push({ keyword: "oneOf", part, ways: alone });
    return choices;
  }

  #conditions(part: Part): Choice[] {
    const { document } = this;
    const { if: test, then = true, else: otherwise = true, dependents = [] } = part.schema;
    const choices = dependents.map(([name, demand], index): Choice => ({
      keyword: `dependencies/${index}`,
      part,
      ways: () => [
        [document.derive({ required: [name] }), demand],
        [document.derive({ properties: { [name]: false } })],
      ],
    }));
    if (test === undefined) return choices;
    const ways = () => [[test, then], [document.derive({ not: test }), otherwise]];
    return [...choices, { keyword: "if", part, ways }];
  }

  #negations(part: Part): Choice[] {
    const { not } = part.schema;
    if (not === undefined) return [];
    const ways = (parts: Part[]) => {
      if (this.#excludes(parts, not)) return [[]];
      if (not === true || parts.some(({ source }) => source === not)) return [];
      return violations(this.document, not as object, part.path, parts).map((way) => [way]);
    };
    return [{ keyword: "not", part, ways }];
  }

  #excludes(parts: Part[], other: Schema): boolean {
    this.#steps += 0.1;
    return isEmpty(this.document, gather(this.document, [other], parts));
  }

  #key({ keyword, part }: Choice): string {
    return `${keyword} ${this.document.idOf(part.source)}`;
  }

  #refusal({ keyword, part }: Choice, why: string): Unenforceable {
    return new Unenforceable(this.document.param, keyword.split("/")[0], part.path, why);
  }
}

/** Who writes `properties` or `items` and no `type` does not want a number. */
function impliedType(document: SchemaDocument, parts: Part[]): Schema {
  if (parts.some(({ schema }) => schema.type) || listedValues(parts)) return true;
  const has = (keyword: string) => parts.some((part) => !part.isAside && keyword in part.schema);
  if (has("properties") === has("items")) return true;
  return document.derive({ type: has("items") ? "array" : "object" });
}

/** `not: {}` is a way to write `false`. */
function isTrivial(schema: Schema): boolean {
  return !Object.keys(schema).length;
}
