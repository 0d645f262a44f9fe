/** Reads tool calls out of a reply. Its grammar has fixed their form, but it may be cut off. */
import { typeOf } from "../generate/grammar/conjunction.ts";
import { jsonTypes, parametersOf } from "../generate/grammar/tool_parameters.ts";
import { type CallFormat, looseParts } from "../chat/call_formats.ts";
import type { Tool } from "../chat/conversation.ts";

const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|[\w.+-]+|[^"]/suy;

export interface Call {
  name: string;
  /** JSON. */
  arguments: string;
}

/** The calls that are whole, in a text that begins with the first. */
export function readCalls(text: string, format: CallFormat, tools: Tool[]): Call[] {
  let at = 0;
  const take = (source: string) => {
    const pattern = Object.assign(new RegExp(source, "sy"), { lastIndex: at });
    const match = pattern.exec(text);
    if (match) at = pattern.lastIndex;
    return match;
  };
  const json = (): string | undefined => {
    const start = JSON_TOKEN.lastIndex = at;
    for (let depth = 0, token; (token = JSON_TOKEN.exec(text)?.[0]);) {
      depth += Number(token === "{" || token === "[") - Number(token === "}" || token === "]");
      if (depth <= 0) return text.slice(start, at = JSON_TOKEN.lastIndex);
    }
  };
  const tagged = (tool: Tool, tags: NonNullable<CallFormat["argument"]>): string => {
    const [beforeKey, afterKey, beforeValue, afterValue] = tags;
    const head = `${loose(beforeKey)}(.*?)${loose(afterKey)}${RegExp.escape(beforeValue)}`;
    const [parameters, close, members] = [parametersOf(tool), RegExp.escape(afterValue), []];
    for (let key; (key = take(head)?.[1]) !== undefined;) {
      const start = at;
      let value = json();
      if (!jsonTypes(parameters, key).has(typeOfText(value)!) || !take(close)) {
        at = start;
        value = JSON.stringify((take(`(.*?)${close}`) ?? take("(.*)"))![1]);
      }
      (members as string[]).push(`${JSON.stringify(key)}: ${value}`);
    }
    return `{${members.join(", ")}}`;
  };

  const [beforeName, beforeArguments, afterArguments] = format.call.map(loose);
  const calls: Call[] = [];
  for (let lead = `\\s*${loose(format.open)}`;; lead = loose(format.separator)) {
    const name = take(`${lead}${beforeName}([\\w.-]+)${beforeArguments}`)?.[1];
    const tool = tools.find((each) => each.name === name);
    const values = tool && (format.argument ? tagged(tool, format.argument) : json());
    if (!values || !take(afterArguments)) return calls;
    calls.push({ name: tool.name, arguments: values });
  }
}

function loose(text = ""): string {
  return looseParts(text, RegExp.escape, (space) => `${space}?`).join("");
}

function typeOfText(text = "") {
  try {
    return typeOf(JSON.parse(text));
  } catch {
    return undefined;
  }
}
