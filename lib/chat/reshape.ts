/** Reshapes a conversation for templates that know less than the APIs do. */
import { createHash } from "node:crypto";
import { isJsonObject, orderedObject, parseExactJson } from "../base/exact_json.ts";
import {
  CALL_FORMATS,
  type CallFormat,
  type CallFormatName,
  PYTHON_WORDS,
} from "./call_formats.ts";
import type { Message, Tool, ToolCall } from "./conversation.ts";
import { fromJson, toJson } from "./jinja/values.ts";

/** For a template that writes calls in this format. */
export function withNativeCalls(messages: Message[], format: CallFormat): Message[] {
  let shaped = linked(messages, format.mistralRules ? shortId : (id) => id).map(
    withObjectArguments,
  );
  if (format.separator === undefined) shaped = withSingleCalls(shaped);
  // Ministral refuses a turn that is wholly empty.
  return shaped.flatMap((message, at): Message[] =>
    format.mistralRules && message.role === "user" && shaped[at - 1]?.role === "tool"
      ? [{ role: "assistant", content: " " }, message]
      : [message]
  );
}

/** For a template that lists tools, and leaves calls in Python to the text of a message. */
export function withCallsInContent(messages: Message[], format: CallFormat): Message[] {
  const literal = (value: unknown) =>
    toJson(fromJson(value))
      .replace(/"(?:[^"\\]|\\.)*"|\w+/g, (piece) => PYTHON_WORDS.get(piece) ?? piece);
  return messages.map(({ tool_calls = [], ...message }) => {
    if (!tool_calls.length) return message;
    const calls = tool_calls.map(({ function: { name, arguments: values } }) => {
      const named = Object.entries(values as object).map(([key, own]) => `${key}=${literal(own)}`);
      return `${name}(${named.join(", ")})`;
    });
    const written = format.open + calls.join(format.separator) + format.close;
    return { ...message, content: message.content + written };
  });
}

/** Spells out tools, calls and results in the form of Hermes, for a template that has none. */
export function withCallsAsText(messages: Message[], tools: Tool[] = []): Message[] {
  const plain: Message[] = [];
  messages.forEach(({ tool_calls = [], ...message }, at) => {
    const isResult = message.role === "tool";
    const calls = tool_calls.map(({ function: call }) =>
      `<tool_call>\n${
        toJson(fromJson({ name: call.name, arguments: call.arguments }))
      }\n</tool_call>`
    );
    const content = isResult
      ? `<tool_response>\n${message.content}\n</tool_response>`
      : [message.content, ...calls].filter(Boolean).join("\n");
    const role = isResult ? "user" : message.role;
    // Results share a turn with what is beside them, since many templates want turns to alternate.
    const joins = role === "user" && plain.at(-1)?.role === "user" &&
      (isResult || messages[at - 1].role === "tool");
    if (joins) plain.at(-1)!.content += `\n${content}`;
    else plain.push(isResult ? { role, content } : { ...message, content });
  });
  if (!tools.length) return plain;
  const guide = `You can call these functions:\n${
    tools.map(({ strict: _, ...tool }) => JSON.stringify(tool)).join("\n")
  }\nTo call one, answer <tool_call>{"name": ..., "arguments": {...}}</tool_call>`;
  return plain[0]?.role === "system"
    ? plain.with(0, { ...plain[0], content: `${plain[0].content}\n\n${guide}` })
    : [{ role: "system", content: guide }, ...plain];
}

/** A grammar holds arguments to their schema's order, which must be the one that the model sees. */
export function inWrittenOrder(tools: Tool[], format: CallFormatName = "hermes"): Tool[] {
  const sorted = (value: unknown): unknown => {
    if (Array.isArray(value)) return value.map(sorted);
    if (!isJsonObject(value)) return value;
    const keys = Object.keys(value).sort((a, b) => a.toLowerCase() < b.toLowerCase() ? -1 : 1);
    return orderedObject(keys.map((key) => [key, sorted(value[key])]));
  };
  return CALL_FORMATS[format].sortsKeys ? sorted(tools) as Tool[] : tools;
}

/** Templates lose a result that does not follow its call, so system messages wait until after. */
export function withResultsFirst(messages: Message[]): Message[] {
  const shaped: Message[] = [];
  for (const message of messages) {
    const after = shaped.findLastIndex(({ role }) => message.role !== "tool" || role !== "system");
    shaped.splice(after < 0 ? shaped.length : after + 1, 0, message);
  }
  return shaped;
}

/** Makes one message of the system messages at the start. */
export function withOneSystemTurn(messages: Message[]): Message[] {
  const count = messages.findIndex(({ role }) => role !== "system");
  const leading = count < 0 ? messages : messages.slice(0, count);
  if (leading.length < 2) return messages;
  const content = leading.map(({ content }) => content).join("\n\n");
  return [{ ...leading[0], content }, ...messages.slice(leading.length)];
}

/** Lets the user say each system message from `start` on, in one turn with what is beside it. */
export function withoutSystemTurns(messages: Message[], start: number): Message[] {
  const shaped = messages.slice(0, start);
  let waiting: string[] = [];
  const say = (message: Message) => {
    const before = waiting.length && shaped.at(-1)?.role === "user" ? [shaped.pop()!.content] : [];
    const content = [...before, ...waiting, message.content].filter(Boolean).join("\n\n");
    shaped.push({ ...message, content });
    waiting = [];
  };
  for (const message of messages.slice(start)) {
    if (message.role === "system") waiting.push(message.content);
    else if (message.role === "user") say(message);
    else {
      if (waiting.length) say({ role: "user", content: "" });
      shaped.push(message);
    }
  }
  if (waiting.length) say({ role: "user", content: "" });
  return shaped;
}

/** A grammar cannot show the model a schema's descriptions, so the prompt must. */
export function withSchemaTold(messages: Message[], schema: unknown): Message[] {
  const descriptions: string[] = [];
  const json = JSON.stringify(schema, (key, value) => {
    if (key === "description" && typeof value === "string") descriptions.push(value);
    return value;
  });
  const isTold = (text: string) =>
    messages.some(({ content }) =>
      content.includes(text) || content.includes(JSON.stringify(text).slice(1, -1))
    );
  if (descriptions.every(isTold)) return messages;
  const guide = `Answer with JSON that fits this schema:\n${json}`;
  // A new system message would take the place of the template's own.
  const [first, ...rest] = messages;
  if (first?.role === "system") {
    return [{ ...first, content: `${first.content}\n\n${guide}` }, ...rest];
  }
  if (first?.role === "user") {
    return [{ ...first, content: `${guide}\n\n${first.content}` }, ...rest];
  }
  return [{ role: "system", content: guide }, ...messages];
}

/** Templates want the arguments as a value. Those that a model left unfinished stay text. */
export function forTemplates(message: Message): Message {
  const parsed = (json: unknown) => {
    try {
      return typeof json === "string" ? parseExactJson(json || "{}", { keepSpelling: true }) : json;
    } catch {
      return json;
    }
  };
  const tool_calls = message.tool_calls?.map((call) => (
    { ...call, function: { ...call.function, arguments: parsed(call.function.arguments) } }
  ));
  const { thinking, reasoning } = message as { thinking?: unknown; reasoning?: unknown };
  const thought = message.reasoning_content ??
    [thinking, reasoning].find((text) => typeof text === "string");
  // Templates have three names for thinking, and ask whether a field is there.
  return {
    ...{ thinking: thought, reasoning: thought },
    ...message,
    reasoning_content: thought,
    tool_calls: tool_calls?.length ? tool_calls : undefined,
  };
}

/** Gives every call an id, and every result the id and name of its call. */
function linked(messages: Message[], spell: (id: string) => string): Message[] {
  let waiting: ToolCall[] = [];
  return messages.map((message, turn) => {
    if (message.tool_calls?.length) {
      const calls = message.tool_calls.map((call, index): ToolCall => (
        { ...call, id: spell(call.id ?? `call_${turn}_${index}`), type: "function" }
      ));
      waiting = calls;
      return { ...message, tool_calls: calls };
    }
    if (message.role !== "tool") return message;
    const id = message.tool_call_id ? spell(message.tool_call_id) : waiting[0]?.id;
    const call = waiting.find((each) => each.id === id);
    waiting = waiting.filter((each) => each !== call);
    const name = message.name ?? call?.function.name;
    return { ...message, name, tool_call_id: id ?? spell(`call_${turn}`) };
  });
}

function shortId(id: string): string {
  return /^[a-zA-Z0-9]{9}$/.test(id) ? id : createHash("sha1").update(id).digest("hex").slice(0, 9);
}

function withObjectArguments(message: Message): Message {
  const tool_calls = message.tool_calls?.map((call) => {
    const { name, arguments: value } = call.function;
    return isJsonObject(value)
      ? call
      : { ...call, function: { name, arguments: { arguments: value } } };
  });
  return { ...message, tool_calls };
}

/** Turns parallel calls into a turn each, followed by its result. */
function withSingleCalls(messages: Message[]): Message[] {
  const moved = new Set<Message>();
  return messages.flatMap((message, at) => {
    const { tool_calls: calls = [] } = message;
    if (calls.length < 2) return moved.has(message) ? [] : [message];
    const end = messages.findIndex(({ role }, index) => index > at && role !== "tool");
    const results = messages.slice(at + 1, end < 0 ? undefined : end);
    return calls.flatMap((call, index): Message[] => {
      const result = results.find((each) => each.tool_call_id === call.id && !moved.has(each));
      const turn: Message = index ? { role: "assistant", content: "" } : message;
      return [{ ...turn, tool_calls: [call] }, ...result && moved.add(result) ? [result] : []];
    });
  });
}
