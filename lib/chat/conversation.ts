/** A conversation, and how it is reshaped for templates that know less than OpenAI's API does. */
import { createHash } from "node:crypto";
import type { CallFormat } from "./call_formats.ts";

/** Any other field reaches the template too. */
export interface Message {
  role: "system" | "user" | "assistant" | "tool";
  content: string;
  name?: string;
  tool_call_id?: string;
  tool_calls?: ToolCall[];
  reasoning_content?: string;
}

interface ToolCall {
  id?: string;
  type?: "function";
  /** `arguments` is a value, or else the text that a model wrote and that is not JSON. */
  function: { name: string; arguments: unknown };
}

export interface Tool {
  name: string;
  description?: string;
  parameters?: unknown;
  /** Its schema is enforced or refused. Otherwise it is enforced as far as it can be. */
  strict?: boolean;
}

/** For a template that writes calls in this format. */
export function withNativeCalls(messages: Message[], format: CallFormat): Message[] {
  let shaped = linked(messages, format.mistralRules ? shortId : (id) => id);
  if (format.argument) shaped = shaped.map(withObjectArguments);
  if (format.separator === undefined) shaped = withSingleCalls(shaped);
  return shaped.flatMap((message, at): Message[] =>
    format.mistralRules && message.role === "user" && shaped[at - 1]?.role === "tool"
      ? [{ role: "assistant", content: "" }, message]
      : [message]
  );
}

/** Spells out tools, calls and results in the form of Hermes, for a template that has none. */
export function withCallsAsText(messages: Message[], tools: Tool[] = []): Message[] {
  const plain: Message[] = [];
  messages.forEach(({ tool_calls = [], ...message }, at) => {
    const isResult = message.role === "tool";
    const calls = tool_calls.map((call) =>
      `<tool_call>\n${JSON.stringify(call.function)}\n</tool_call>`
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

/** Puts each system message at the start of the user's next one. */
export function withoutSystemTurns(messages: Message[]): Message[] {
  return messages.reduceRight((later: Message[], message) => {
    if (message.role !== "system") return [message, ...later];
    if (later[0]?.role !== "user") return [{ ...message, role: "user" }, ...later];
    return later.with(0, { ...later[0], content: `${message.content}\n\n${later[0].content}` });
  }, []);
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
    const isObject = typeof value === "object" && value && !Array.isArray(value);
    return isObject ? call : { ...call, function: { name, arguments: { arguments: value } } };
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
