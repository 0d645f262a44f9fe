/** The one conversation type. Every API translates its requests into it. */

export interface Chat {
  messages: Message[];
  tools?: Tool[];
  /** Default auto. */
  toolChoice?: "auto" | "none" | "required" | { name: string };
  /** Default true. */
  parallelCalls?: boolean;
  /** The JSON Schema of the answer. */
  schema?: unknown;
  effort?: Effort;
  /** The most tokens of thinking, in place of those that go with `effort`. */
  thinkingTokens?: number;
  /** The reply goes on from the last message, which is the assistant's. */
  continues?: boolean;
  /** If it is too long for the context, its oldest turns are left out. Otherwise it is refused. */
  truncates?: boolean;
  /** More variables for the template, such as `enable_thinking`. */
  variables?: Record<string, unknown>;
}

export const EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"] as const;
export type Effort = typeof EFFORTS[number];

/** Any other field reaches the template too. */
export interface Message {
  role: "system" | "user" | "assistant" | "tool";
  content: string;
  name?: string;
  tool_call_id?: string;
  tool_calls?: ToolCall[];
  reasoning_content?: string;
}

export interface ToolCall {
  id?: string;
  type?: "function";
  /** `arguments` is an object, or its JSON. A reply that was cut off leaves other text. */
  function: { name: string; arguments: unknown };
}

export interface Tool {
  name: string;
  description?: string;
  parameters?: unknown;
  /** Its schema is enforced or refused. Otherwise it is enforced as far as it can be. */
  strict?: boolean;
}

/** Higher efforts have no limit of their own. */
const THINKING_TOKENS = new Map<unknown, number>([
  ["none", 0],
  ["minimal", 128],
  ["low", 512],
  ["medium", 2048],
]);

/** The most tokens of thinking, by whichever way the chat asks. */
export function thinkingLimit(
  { thinkingTokens, effort, variables = {} }: Chat,
): number | undefined {
  const switched = variables.enable_thinking ?? variables.thinking;
  if (switched === false) return 0;
  const limit = thinkingTokens ?? THINKING_TOKENS.get(variables.reasoning_effort ?? effort);
  return switched === true && limit === 0 ? undefined : limit;
}
