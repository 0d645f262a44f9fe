/** The two ends of a chat for any API: the request to a generator, and the reader of its reply. */
import { type Chat, thinkingLimit, type Tool } from "../chat/conversation.ts";
import { ReplyReader } from "../chat/reply.ts";
import type { SchemaDocument } from "./grammar/document.ts";
import { type Accepted, type ConstraintSource, type GenerationRequest } from "./protocol.ts";
import { Refusal } from "./protocol.ts";

export function chatRequest(
  chat: Chat,
): Pick<GenerationRequest, "prompts" | "constraint" | "thinkingTokens"> {
  const { schema, toolChoice = "auto" } = chat;
  const tools = callableTools(chat);
  const required = toolChoice !== "auto" && toolChoice !== "none";
  if (required && !tools.length) {
    throw new Refusal("tool_choice asks for a tool that tools lacks", "tool_choice");
  }
  if (new Set(tools.map(({ name }) => name)).size < tools.length) {
    throw new Refusal("Two tools have the same name", "tools");
  }
  if (chat.continues && (required || schema !== undefined)) {
    throw new Refusal(
      "A message cannot be continued under a schema or a required tool",
      "messages",
    );
  }
  const parallel = typeof toolChoice === "string" && chat.parallelCalls !== false;
  let constraint: ConstraintSource | undefined;
  if (tools.length) constraint = { kind: "tools", tools, required, parallel, schema };
  else if (schema !== undefined) constraint = { kind: "schema", schema };
  return { prompts: [chat], constraint, thinkingTokens: thinkingLimit(chat) };
}

/** Gives a function that makes a reader for one completion of `chat`. */
export async function replyReaders(chat: Chat): Promise<(accepted: Accepted) => ReplyReader> {
  const tools = callableTools(chat);
  // The schema solver is large, and a server that is given no tools never needs it.
  const solver = tools.length ? await import("./grammar/tool_parameters.ts") : undefined;
  const documents = new Map<string, SchemaDocument>();
  const documentOf = (name: string) =>
    solver!.parametersOf(tools.find((tool) => tool.name === name)!);
  return ({ form }) =>
    new ReplyReader(form, {
      names: tools.map(({ name }) => name),
      jsonTypes: (name, key) =>
        solver!.jsonTypes(documents.getOrInsertComputed(name, documentOf), key),
    });
}

function callableTools({ tools = [], toolChoice }: Chat): Tool[] {
  if (typeof toolChoice === "object") return tools.filter(({ name }) => name === toolChoice.name);
  return toolChoice === "none" ? [] : tools;
}
