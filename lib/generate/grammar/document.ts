/** A JSON Schema as a whole: where each of its schemas stands, and what each `$ref` means. */
import { isJsonObject as isObject } from "../../base/exact_json.ts";
import { isSchema, type Keywords, malformed, readKeywords, type Schema } from "./keywords.ts";
import { DATA_KEYWORDS, MAP_KEYWORDS } from "./keywords.ts";

const DEFAULT_URL = "schema:///root";

export class SchemaDocument {
  /** 3, 4, 6 or 7 if it names one of those, and otherwise Infinity. */
  readonly draft: number;
  readonly #places = new Map<object, { path: string; baseUrl: string }>();
  /** By `$id` or anchor. */
  readonly #named = new Map<string, object>();
  /** Each `$dynamicAnchor`, and "" for each `$recursiveAnchor`. */
  readonly #dynamicAnchors: unknown[] = [];
  readonly #keywords = new Map<object, Keywords>();

  /** `param` is what errors call it. */
  constructor(readonly root: Schema, readonly param: string) {
    const dialect = isObject(root) ? `${root.$schema}` : "";
    this.draft = Number(/draft-0(\d)/.exec(dialect)?.[1] ?? Infinity);
    if (isObject(root)) this.#named.set(DEFAULT_URL, root);
    this.#index(root, "#", DEFAULT_URL, false);
  }

  /** Undefined for a schema that a keyword only stands for. */
  pathOf(schema: object): string | undefined {
    return this.#places.get(schema)?.path;
  }

  keywordsOf(schema: object): Keywords {
    const place = { path: this.pathOf(schema) ?? "#", param: this.param, draft: this.draft };
    return this.#keywords.getOrInsertComputed(schema, () => readKeywords(schema, place));
  }

  /** Undefined if it leads outside the document. */
  resolve(ref: string, from: object): Schema | undefined {
    const { path, baseUrl } = this.#places.get(from)!;
    // Many schemas give inner ones an id, and still mean their pointers from the root.
    const target = this.#find(ref, baseUrl) ?? this.#find(ref, DEFAULT_URL);
    if (isSchema(target)) return target;
    if (ref.startsWith("#")) {
      throw malformed(this.param, "$ref", path, `there is nothing at ${ref}`);
    }
  }

  /** Whether a dynamic reference has several anchors to choose from. With one, it is a plain one. */
  isAmbiguous(ref: string): boolean {
    return this.#dynamicAnchors.filter((name) => name === (ref.split("#")[1] ?? "")).length > 1;
  }

  #find(ref: string, baseUrl: string): unknown {
    const [resource, fragment = ""] = splitUrl(ref, baseUrl) ?? [];
    if (resource === undefined) return undefined;
    if (/^[^/]/.test(fragment)) return this.#named.get(`${resource}#${fragment}`);
    return fragment.split("/").slice(1).map(decodeStep).reduce<unknown>(
      (at, key) =>
        typeof at === "object" && at && Object.hasOwn(at, key) ? Reflect.get(at, key) : undefined,
      this.#named.get(resource),
    );
  }

  #index(value: unknown, path: string, baseUrl: string, isMap: boolean, isData = false): void {
    if (!isObject(value) && !Array.isArray(value)) return;
    if (isObject(value) && !isMap && !isData) {
      const id = value.$id ?? (this.draft <= 4 || this.draft === Infinity ? value.id : undefined);
      const [resource = baseUrl, fragment] = typeof id === "string" && splitUrl(id, baseUrl) || [];
      const anchors = [fragment, value.$anchor, value.$dynamicAnchor].filter(Boolean);
      for (const name of [resource, ...anchors.map((anchor) => `${resource}#${anchor}`)]) {
        if (!this.#named.has(name)) this.#named.set(name, value);
      }
      if (value.$dynamicAnchor) this.#dynamicAnchors.push(value.$dynamicAnchor);
      if (value.$recursiveAnchor) this.#dynamicAnchors.push("");
      baseUrl = resource;
    }
    if (!this.#places.has(value)) this.#places.set(value, { path, baseUrl });
    for (const [key, each] of Object.entries(value)) {
      const step = key.replaceAll("~", "~0").replaceAll("/", "~1");
      const is = (keywords: RegExp) => !isMap && keywords.test(key);
      this.#index(each, `${path}/${step}`, baseUrl, is(MAP_KEYWORDS), isData || is(DATA_KEYWORDS));
    }
  }
}

function splitUrl(ref: string, baseUrl: string): [resource: string, fragment: string] | undefined {
  const [address, ...fragment] = ref.split("#");
  const resource = address ? URL.parse(address, baseUrl)?.href : baseUrl;
  return resource === undefined ? undefined : [resource, fragment.join("#")];
}

function decodeStep(step: string): string {
  const decoded = new URLSearchParams(`k=${step.replace(/[+&]/g, encodeURIComponent)}`).get("k")!;
  return decoded.replaceAll("~1", "/").replaceAll("~0", "~");
}
