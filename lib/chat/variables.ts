/** The variables that a chat gives its template, beside the messages and tools. */
import { InputError } from "../base/errors.ts";
import { likeliestName } from "../base/options.ts";
import { type Chat, type Effort, EFFORTS, thinkingLimit } from "./conversation.ts";

/** Templates have two names for it. */
const SWITCHES = ["enable_thinking", "thinking"];
const KNOWN = [...SWITCHES, "reasoning_effort"];

/** Refuses a variable that would not do what it seems to say. */
export function templateVariables(chat: Chat, source = ""): Record<string, unknown> {
  const given = Object.entries(chat.variables ?? {})
    .filter(([name, value]) => value !== null || !KNOWN.includes(name));
  for (const [name, value] of given) {
    const fault = faultOf(name, value, source);
    if (fault) throw new InputError(`The template variable ${name} ${fault}`);
  }
  const limit = thinkingLimit(chat);
  const isAsked = limit !== undefined || chat.effort ||
    given.some(([name]) => SWITCHES.includes(name));
  return {
    ...isAsked && Object.fromEntries(SWITCHES.map((name) => [name, limit !== 0])),
    ...Object.fromEntries(given),
  };
}

function faultOf(name: string, value: unknown, source: string): string | undefined {
  if (SWITCHES.includes(name)) {
    return typeof value === "boolean" ? undefined : "must be true or false";
  }
  if (name === "reasoning_effort") {
    const isOwn = source.includes(`"${value}"`) || source.includes(`'${value}'`);
    return isOwn || EFFORTS.includes(value as Effort)
      ? undefined
      : `must be one of ${EFFORTS.join(", ")}, or a value that the template names`;
  }
  if (["messages", "tools", "add_generation_prompt"].includes(name)) {
    return value === true ? undefined : "is set by Lathe, from the request";
  }
  // Clients send the same variables to every model, so only a likely slip is refused.
  const meant = !source.match(/\w+/g)?.includes(name) && likeliestName(name, KNOWN);
  return meant ? `is not known: did you mean ${meant}?` : undefined;
}
