// The wire format of Anthropic's Messages API, as far as it is text.
import { z } from "zod";
import { EFFORTS } from "../../chat/conversation.ts";
import { CONFIDENCE, TIMINGS } from "../answer.ts";
import { CONTROLS } from "../controls.ts";
import { LIMITS } from "../limits.ts";
import { FUNCTION, HOSTED_TOOL, JSON_OBJECT, JSON_SCHEMA, listOrText } from "../request_parts.ts";
import { markHosted, onlyTypes, TOOL_NAME } from "../request_parts.ts";
import { IGNORED } from "../unknown_fields.ts";

const block = <Type extends string, Shape extends z.ZodRawShape>(type: Type, shape: Shape) =>
  z.object({ type: z.literal(type), ...shape });

const TEXT = block("text", { text: z.string() });
const TEXTS = listOrText(z.discriminatedUnion("type", [TEXT], onlyTypes("only text")));
const THINKING = block("thinking", { thinking: z.string(), signature: z.string().optional() });
const TOOL_USE = block("tool_use", { id: z.string(), name: z.string(), input: JSON_OBJECT });

/** What the user, or a tool, can show the model. */
const SHOWN = [
  TEXT,
  block("document", {
    source: z.discriminatedUnion("type", [
      block("text", { data: z.string(), media_type: z.string().optional() }),
      block("content", { content: TEXTS }),
    ], onlyTypes("only documents of text")),
    title: z.string().optional(),
    context: z.string().optional(),
  }),
  block("search_result", { source: z.string(), title: z.string(), content: TEXTS }),
  block("tool_reference", { tool_name: z.string() }),
] as const;
export type Shown = z.output<typeof SHOWN[number]>;

const BLOCK = z.discriminatedUnion("type", [
  ...SHOWN,
  THINKING,
  block("redacted_thinking", { data: IGNORED }),
  TOOL_USE,
  block("tool_result", {
    tool_use_id: z.string(),
    content: listOrText(z.discriminatedUnion("type", SHOWN, onlyTypes("only text"))).optional(),
    is_error: z.boolean().optional(),
  }),
], onlyTypes("text, thinking, and tool use and results"));
export type Block = z.output<typeof BLOCK>;

const TOOL = z.preprocess(
  markHosted(["custom", "function"]),
  z.discriminatedUnion("type", [
    FUNCTION.omit({ parameters: true }).extend({
      type: z.literal("custom").optional(),
      input_schema: JSON_SCHEMA,
      input_examples: z.array(JSON_OBJECT).optional(),
    }),
    HOSTED_TOOL,
  ], onlyTypes("tools of type custom")),
);

const FORMAT = block("json_schema", { schema: JSON_SCHEMA }).optional();
const display = z.string().optional().describe("omitted leaves the thinking's text out");

export const COUNT_REQUEST = CONTROLS.extend({
  // Agents ask for as much as the largest models can write, so the context is the only limit.
  max_tokens: z.int().min(0).optional(),
  messages: z.array(z.object({
    role: z.enum(["user", "assistant", "system"]),
    content: listOrText(BLOCK),
    output_config: IGNORED,
  })).min(1),
  system: TEXTS.optional(),
  tools: z.array(TOOL).max(LIMITS.tools).optional(),
  tool_choice: z.discriminatedUnion("type", [
    z.object({
      type: z.enum(["auto", "any", "none"]),
      disable_parallel_tool_use: z.boolean().optional(),
    }),
    block("tool", { name: TOOL_NAME, disable_parallel_tool_use: z.boolean().optional() }),
  ]).optional(),
  thinking: z.discriminatedUnion("type", [
    block("enabled", { budget_tokens: z.int().min(1), display }),
    z.object({ type: z.enum(["adaptive", "between_tools", "disabled"]), display }),
  ]).optional(),
  output_config: z.object({
    effort: z.enum(EFFORTS).optional(),
    format: FORMAT,
    task_budget: IGNORED,
  }).optional(),
  output_format: FORMAT,
  chat_template_kwargs: JSON_OBJECT.optional(),
  context_management: IGNORED,
  fallback_credit_token: IGNORED,
  metadata: IGNORED,
  speed: IGNORED,
});
export type CountRequest = z.output<typeof COUNT_REQUEST>;

export const MESSAGES_REQUEST = COUNT_REQUEST.required({ max_tokens: true }).extend({
  stop_sequences: CONTROLS.shape.stop,
  stream: z.boolean().optional(),
});
export type MessagesRequest = z.output<typeof MESSAGES_REQUEST>;

export const MESSAGE = z.looseObject({
  id: z.string(),
  type: z.literal("message"),
  role: z.literal("assistant"),
  model: z.string(),
  content: z.array(z.discriminatedUnion("type", [TEXT, THINKING, TOOL_USE])),
  stop_reason: z.enum([
    "end_turn",
    "max_tokens",
    "model_context_window_exceeded",
    "stop_sequence",
    "tool_use",
  ]).nullable(),
  stop_sequence: z.string().nullable(),
  usage: z.object({
    input_tokens: z.int().describe("Those that were not in the cache"),
    cache_read_input_tokens: z.int(),
    cache_creation_input_tokens: z.literal(0),
    output_tokens: z.int(),
    output_tokens_details: z.object({ thinking_tokens: z.int() }),
  }),
  timings: TIMINGS.optional(),
  confidence: CONFIDENCE,
});
export type MessageObject = z.infer<typeof MESSAGE>;

export const MESSAGE_EVENT = z.looseObject({ type: z.string() });
