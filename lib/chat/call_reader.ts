/** Reads tool calls as they are written. Their grammar has fixed their form, but they may be cut off. */
import { BARE_JSON, type CallFormat, loosePattern, PYTHON_WORDS } from "./call_formats.ts";
import { partialMatch } from "./reply_parts.ts";

export type CallEvent =
  | { type: "call"; name: string }
  /** The next piece of the call's JSON. */
  | { type: "arguments"; text: string }
  /** A call that was cut off has none. */
  | { type: "call_end" };

/** The JSON types that an argument between tags may have, other than a string. */
export type JsonTypes = (tool: string, argument: string) => ReadonlySet<string>;

const JSON_WORDS = new Map([...PYTHON_WORDS].map(([json, python]) => [python, json]));

/** Each `yield` waits for more text. */
type Reading<Result = void> = Generator<void, Result>;

export class CallReader {
  #text = "";
  #events: CallEvent[] = [];
  readonly #reading = this.#calls();

  constructor(private readonly format: CallFormat, private readonly jsonTypes: JsonTypes) {}

  read(text: string): CallEvent[] {
    this.#text += text;
    this.#reading.next();
    return this.#events.splice(0);
  }

  *#calls(): Reading {
    const { call, argument, quote, python } = this.format;
    const [beforeName, beforeArguments] = call.map(loosePattern);
    const head = new RegExp(`${beforeName}([\\w.-]+)(?=[^\\w.-])${beforeArguments}`);
    for (;;) {
      const [, name] = yield* this.#find(head);
      this.#events.push({ type: "call", name });
      if (argument) yield* this.#tagged(name, argument);
      else yield* quote ? this.#quoted(quote) : python ? this.#keywords() : this.#json();
      this.#events.push({ type: "call_end" });
    }
  }

  /** Passes the text on as it is, so that numbers keep their digits. */
  *#json(): Reading {
    yield* this.#find(/(?=\S)/);
    let [depth, isQuoted, isEscaped] = [0, false, false];
    for (;; yield) {
      for (let at = 0; at < this.#text.length; at++) {
        const character = this.#text[at];
        if (isEscaped) isEscaped = false;
        else if (character === "\\") isEscaped = true;
        else if (character === '"') isQuoted = !isQuoted;
        else if (!isQuoted && "{[".includes(character)) depth++;
        else if (!isQuoted && "}]".includes(character) && !--depth) {
          return this.#write(this.#take(at + 1));
        }
      }
      this.#write(this.#take());
    }
  }

  *#tagged(tool: string, tags: NonNullable<CallFormat["argument"]>): Reading {
    const [beforeKey, afterKey, beforeValue, afterValue] = tags;
    const member = `${loosePattern(beforeKey)}(.*?)${loosePattern(afterKey)}`;
    const end = loosePattern(this.format.call[2]);
    const next = new RegExp(`^\\s*(?:${member}${RegExp.escape(beforeValue)}|${end})`, "s");
    this.#write("{");
    for (let comma = "", key; (key = (yield* this.#find(next))[1]) !== undefined; comma = ", ") {
      this.#write(`${comma}${JSON.stringify(key)}: `);
      const patterns = [...this.jsonTypes(tool, key)].map((type) => BARE_JSON[type]);
      const isJson = (text: string) => patterns.some((pattern) => text.match(pattern));
      // Waits for as long as it may be a number, true, false or null.
      const [, word, after] = yield* this.#find(/^(?=([\w.+-]*)([^\w.+-]))/);
      while (isJson(word) && this.#text.length < word.length + afterValue.length) yield;
      const isBare = isJson(word) && this.#text.startsWith(afterValue, word.length);
      if (isBare || (!word && isJson(after))) {
        if (isBare) this.#write(this.#take(word.length));
        else yield* this.#json();
        yield* this.#find(new RegExp(RegExp.escape(afterValue)));
      } else yield* this.#string(afterValue);
    }
    this.#write("}");
  }

  /** JSON but for its strings and keys. */
  *#quoted(quote: string): Reading {
    const token = new RegExp(`^\\s*(${RegExp.escape(quote)}|[{}[\\],]|[\\w.+-]+(?=[^\\w.+-]))`);
    const open: string[] = [];
    do {
      const [, text] = yield* this.#find(token);
      if (text === quote) yield* this.#string(quote);
      else this.#write(text === "," ? ", " : text);
      if (text === "{" || text === "[") open.push(text);
      else if (text === "}" || text === "]") open.pop();
      if (open.at(-1) !== "{" || !"{,".includes(text)) continue;
      const [, key] = yield* this.#find(/^\s*(?:(?=\})|([^:]*):)/);
      if (key !== undefined) this.#write(`${JSON.stringify(key)}: `);
    } while (open.length);
  }

  *#keywords(): Reading {
    const next = /^[\s,]*(?:([\w.-]+)=|\))/;
    this.#write("{");
    for (let comma = "", key; (key = (yield* this.#find(next))[1]) !== undefined; comma = ", ") {
      this.#write(`${comma}"${key}": `);
      let depth = 0;
      do {
        const [, text] = yield* this.#find(/^\s*(["'{}[\],:]|[\w.+-]+(?=[^\w.+-]))/);
        if (`"'`.includes(text)) yield* this.#escapedString(text);
        else this.#write(JSON_WORDS.get(text) ?? (",:".includes(text) ? `${text} ` : text));
        depth += Number("{[".includes(text)) - Number("}]".includes(text));
      } while (depth);
    }
    this.#write("}");
  }

  /** It has JSON's escapes, and one for a single quote. */
  *#escapedString(quote: string): Reading {
    this.#write('"');
    for (let piece; (piece = (yield* this.#find(/^(?:[^\\"']+|\\[^]|["'])/))[0]) !== quote;) {
      this.#write(piece === '"' ? '\\"' : piece === "\\'" ? "'" : piece);
    }
    this.#write('"');
  }

  *#string(close: string): Reading {
    const pass = (length: number) => this.#write(JSON.stringify(this.#take(length)).slice(1, -1));
    this.#write('"');
    for (; !this.#text.includes(close); yield) {
      pass(this.#text.length - partialMatch(this.#text, close));
    }
    pass(this.#text.indexOf(close));
    this.#take(close.length);
    this.#write('"');
  }

  /** Waits for a match, and drops the text up to its end. */
  *#find(pattern: RegExp): Reading<RegExpExecArray> {
    let match;
    while (!(match = pattern.exec(this.#text))) yield;
    this.#take(match.index + match[0].length);
    return match;
  }

  #take(length = this.#text.length): string {
    const taken = this.#text.slice(0, length);
    this.#text = this.#text.slice(length);
    return taken;
  }

  #write(text: string): void {
    const last = this.#events.at(-1);
    if (last?.type === "arguments") last.text += text;
    else if (text) this.#events.push({ type: "arguments", text });
  }
}
