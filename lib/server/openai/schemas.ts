import { z } from "zod";
import { EFFORTS } from "../../chat/conversation.ts";
import { CONFIDENCE, TIMINGS } from "../answer.ts";
import { CONTROLS, TOKEN_COUNT, tokenCount } from "../controls.ts";
import { LIMITS } from "../limits.ts";
import { LOGPROBS, TOP_LOGPROBS } from "../logprobs.ts";
import { FUNCTION, JSON_OBJECT, JSON_SCHEMA, listOrText, onlyTypes } from "../request_parts.ts";
import { TOOL_NAME } from "../request_parts.ts";
import { IGNORED as ignored } from "../unknown_fields.ts";
import { CUSTOM, GRAMMAR } from "./tools.ts";

export const NAMED_SCHEMA = z.object({
  name: z.string().optional(),
  description: z.string().optional(),
  schema: JSON_SCHEMA,
  strict: z.boolean().optional(),
});

const RESPONSE_FORMAT = z.discriminatedUnion("type", [
  z.object({ type: z.literal("text") }),
  z.object({ type: z.literal("json_object"), schema: JSON_SCHEMA.optional() }),
  z.object({ type: z.literal("json_schema"), json_schema: NAMED_SCHEMA }),
]);

const SHARED = CONTROLS.extend({
  n: z.int().min(1).max(LIMITS.choices).optional(),
  stream: z.boolean().optional(),
  stream_options: z.object({ include_usage: z.boolean().optional() }).optional(),
  response_format: RESPONSE_FORMAT.optional(),
  user: ignored,
});
export type SharedRequest = z.infer<typeof SHARED>;

const TOKENS = z.array(z.number());
export const COMPLETION_REQUEST = SHARED.extend({
  prompt: z.union(
    [z.string(), TOKENS, z.array(z.string()), z.array(TOKENS)],
    "Give a string, token ids, or an array of either",
  ),
  logprobs: TOP_LOGPROBS,
  max_tokens: tokenCount(0).describe("0 only reads the prompt"),
  echo: z.boolean().optional().describe("Begin with the prompt, and with logprobs score it too"),
  best_of: z.literal(1).optional(),
  suffix: z.literal("").optional(),
});

const FUNCTION_CALL = z.object({ name: z.string(), arguments: z.string() });
const CUSTOM_CALL = z.object({ name: z.string(), input: z.string() });
const TOOL_CALL = z.discriminatedUnion("type", [
  z.object({
    id: z.string().optional(),
    type: z.literal("function").optional(),
    function: FUNCTION_CALL,
  }),
  z.object({ id: z.string().optional(), type: z.literal("custom"), custom: CUSTOM_CALL }),
]);

const MESSAGE = z.looseObject({
  role: z.enum(["system", "developer", "user", "assistant", "tool", "function"]),
  content: listOrText(z.discriminatedUnion("type", [
    z.object({ type: z.literal("text"), text: z.string() }),
    z.object({ type: z.literal("refusal"), refusal: z.string() }),
  ], onlyTypes("only text"))).optional(),
  refusal: z.string().optional(),
  tool_calls: z.array(TOOL_CALL).optional(),
  function_call: FUNCTION_CALL.optional(),
  tool_call_id: z.string().optional(),
  name: z.string().optional(),
  reasoning_content: z.string().optional(),
});

const TOOL = z.discriminatedUnion("type", [
  z.object({ type: z.literal("function"), function: FUNCTION }),
  z.object({
    type: z.literal("custom"),
    custom: CUSTOM.extend({
      format: z.object({ type: z.enum(["text", "grammar"]), grammar: GRAMMAR.optional() })
        .optional(),
    }),
  }),
], onlyTypes("tools of type function or custom"));

const NAMED = z.object({
  name: TOOL_NAME,
  description: ignored,
  parameters: ignored,
  strict: ignored,
});
const NAMED_TOOL = z.discriminatedUnion("type", [
  z.object({ type: z.literal("function"), function: NAMED }),
  z.object({ type: z.literal("custom"), custom: NAMED }),
]);
const ALLOWED_TOOLS = z.object({
  type: z.literal("allowed_tools"),
  allowed_tools: z.object({ mode: z.enum(["auto", "required"]), tools: z.array(NAMED_TOOL) }),
});

export const CHAT_REQUEST = SHARED.extend({
  messages: z.array(MESSAGE).min(1),
  max_completion_tokens: TOKEN_COUNT,
  logprobs: z.boolean().optional(),
  top_logprobs: TOP_LOGPROBS,
  tools: z.array(TOOL).max(LIMITS.tools).optional(),
  tool_choice: z.union([
    z.enum(["none", "auto", "required"]),
    z.discriminatedUnion("type", [...NAMED_TOOL.options, ALLOWED_TOOLS]),
  ], "Give none, auto, required, a tool or allowed_tools").optional(),
  functions: z.array(FUNCTION).max(LIMITS.tools).optional().describe("The older form of tools"),
  function_call: z.union([z.enum(["none", "auto"]), NAMED], "Give none, auto or a name").optional(),
  parallel_tool_calls: z.boolean().optional(),
  reasoning_effort: z.enum(EFFORTS).optional(),
  thinking_budget_tokens: z.int().min(0).optional(),
  continue_final_message: z.boolean().optional().describe(
    "Go on from the assistant's last message",
  ),
  add_generation_prompt: z.boolean().optional().describe("false goes with continue_final_message"),
  chat_template_kwargs: JSON_OBJECT.optional(),
  metadata: ignored,
  service_tier: ignored,
  safety_identifier: ignored,
});
export type ChatRequest = z.infer<typeof CHAT_REQUEST>;

const USAGE = z.object({
  prompt_tokens: z.int(),
  completion_tokens: z.int(),
  total_tokens: z.int(),
  prompt_tokens_details: z.object({ cached_tokens: z.int(), cache_write_tokens: z.int() }),
  completion_tokens_details: z.object({ reasoning_tokens: z.int() }),
}).meta({ id: "Usage" });

function answer<Choice extends z.ZodRawShape>(object: string, choice: Choice) {
  const finish_reason = z.enum(["stop", "length", "tool_calls", "function_call"]).nullable();
  return z.object({
    id: z.string(),
    object: z.literal(object),
    created: z.int(),
    model: z.string(),
    choices: z.array(
      z.object({ index: z.int(), finish_reason, confidence: CONFIDENCE, ...choice }),
    ),
    confidence: CONFIDENCE,
    usage: USAGE.nullish(),
    timings: TIMINGS.optional(),
  });
}

export const COMPLETION = answer("text_completion", {
  text: z.string(),
  logprobs: z.object({
    tokens: z.array(z.string()),
    token_logprobs: z.array(z.number().nullable()),
    top_logprobs: z.array(z.record(z.string(), z.number()).nullable()),
    text_offset: z.array(z.int()),
  }).nullable(),
});

const CHAT_LOGPROBS = z.object({ content: LOGPROBS, refusal: z.null() }).nullable();
const REPLY = z.object({
  role: z.literal("assistant"),
  content: z.string().nullable(),
  refusal: z.null(),
  reasoning_content: z.string().optional(),
  tool_calls: z.array(TOOL_CALL).optional(),
  function_call: FUNCTION_CALL.partial({ name: true }).optional(),
});
const CALL_DELTA = z.object({
  index: z.int(),
  id: z.string().optional(),
  type: z.enum(["function", "custom"]).optional(),
  function: FUNCTION_CALL.partial({ name: true }).optional(),
  custom: CUSTOM_CALL.partial({ name: true }).optional(),
});

export const CHAT = answer("chat.completion", { message: REPLY, logprobs: CHAT_LOGPROBS });
export const CHAT_CHUNK = answer("chat.completion.chunk", {
  delta: REPLY.extend({ tool_calls: z.array(CALL_DELTA) }).partial(),
  logprobs: CHAT_LOGPROBS,
});

export const MODEL = z.object({
  id: z.string(),
  object: z.literal("model"),
  created: z.int(),
  owned_by: z.string(),
  runtime: z.string(),
  precision: z.string(),
  kind: z.string(),
  loaded: z.boolean(),
  prune: z.number().optional(),
  threads: z.int().optional(),
  draft: z.string().optional().describe("The model that guesses ahead for it"),
  gpu: z.string().optional().describe("Which layers run on which GPU, if any do"),
  context_tokens: z.int().nullable(),
});
