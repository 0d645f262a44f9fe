// OpenAI's kinds of tool, each as the one kind that models know: a function of JSON arguments.
import type { Context } from "hono";
import { z } from "zod";
import type { Chat, Tool } from "../../chat/conversation.ts";
import { nameUnenforced } from "../generate.ts";
import { TOOL_NAME } from "../request_parts.ts";

export const GRAMMAR = z.object({ syntax: z.enum(["lark", "regex"]), definition: z.string() });

export const CUSTOM = z.object({ name: TOOL_NAME, description: z.string().optional() });

/** A custom tool takes one text. A regular expression binds that, and a Lark grammar is only told. */
export function customTool(
  c: Context,
  { name, description }: z.infer<typeof CUSTOM>,
  grammar?: z.infer<typeof GRAMMAR>,
): Tool {
  const input: Record<string, string> = { type: "string" };
  if (grammar?.syntax === "regex") input.pattern = `^(?:${grammar.definition})$`;
  else if (grammar) {
    input.description = `Text that fits this Lark grammar:\n${grammar.definition}`;
    nameUnenforced(c, [`grammar of ${name}`]);
  }
  const parameters = {
    type: "object",
    properties: { input },
    required: ["input"],
    additionalProperties: false,
  };
  return { name, description, parameters };
}

/** The arguments of a call of a custom tool. */
export function customArguments(input: string): string {
  return JSON.stringify({ input });
}

/** Takes the pieces of a custom tool's arguments, and gives those of its text. */
export function customInputReader(): (json: string) => string {
  let [held, isInside] = ["", false];
  return (json) => {
    held += json;
    if (!isInside) {
      const start = /:\s*"/.exec(held);
      if (!start) return "";
      [held, isInside] = [held.slice(start.index + start[0].length), true];
    }
    // Half an escape waits for its end, and half a surrogate pair for its other half.
    const [whole] = /^(?:[^"\\]+|\\[^u]|\\u(?!d[89ab].{0,7}$)[\da-f]{4})*/i.exec(held)!;
    held = held.slice(whole.length);
    return JSON.parse(`"${whole}"`);
  };
}

/** `allowed_tools` narrows the tools for one turn. */
export function onlyAllowed(
  tools: Tool[],
  mode: "auto" | "required",
  names: (string | undefined)[],
): Pick<Chat, "tools" | "toolChoice"> {
  // A namespace stands for all of its tools.
  const isAllowed = ({ name }: Tool) =>
    names.some((each) => name === each || name.startsWith(`${each}.`));
  return { tools: tools.filter(isAllowed), toolChoice: mode };
}
