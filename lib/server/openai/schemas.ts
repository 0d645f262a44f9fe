import { z } from "zod";
import { EFFORTS } from "../../chat/conversation.ts";
import { TIMINGS } from "../answer.ts";
import { CONTROLS, JSON_OBJECT, JSON_SCHEMA, TOKEN_COUNT, tokenCount } from "../controls.ts";
import { LIMITS } from "../limits.ts";
import { IGNORED as ignored } from "../unknown_fields.ts";

const TOP_LOGPROBS = z.int().min(0).max(LIMITS.topLogprobs).optional();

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

const TOOL_CALL = z.object({
  id: z.string().optional(),
  type: z.literal("function").optional(),
  function: z.object({ name: z.string(), arguments: z.string() }),
});

const MESSAGE = z.looseObject({
  role: z.enum(["system", "developer", "user", "assistant", "tool"]),
  content: z.union(
    [z.string(), z.array(z.object({ type: z.literal("text"), text: z.string() }))],
    "Give a string or parts of type text",
  ).optional(),
  tool_calls: z.array(TOOL_CALL).optional(),
  tool_call_id: z.string().optional(),
  name: z.string().optional(),
  reasoning_content: z.string().optional(),
});

export const FUNCTION_NAME = z.string().regex(
  /^[\w.-]{1,64}$/,
  "Use 1 to 64 letters, digits, _ . or -",
);
export const FUNCTION = z.object({
  name: FUNCTION_NAME,
  description: z.string().optional(),
  parameters: JSON_SCHEMA.optional(),
  strict: z.boolean().optional().describe("Refuse a schema that cannot be enforced"),
});

export const CHAT_REQUEST = SHARED.extend({
  messages: z.array(MESSAGE).min(1),
  max_completion_tokens: TOKEN_COUNT,
  logprobs: z.boolean().optional(),
  top_logprobs: TOP_LOGPROBS,
  tools: z.array(z.object({ type: z.literal("function"), function: FUNCTION })).max(LIMITS.tools)
    .optional(),
  tool_choice: z.union([
    z.enum(["none", "auto", "required"]),
    z.object({ type: z.literal("function"), function: z.object({ name: FUNCTION_NAME }) }),
  ], "Give none, auto, required or a function").optional(),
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
  prompt_cache_key: ignored,
  safety_identifier: ignored,
});
export type ChatRequest = z.infer<typeof CHAT_REQUEST>;

const USAGE = z.object({
  prompt_tokens: z.int(),
  completion_tokens: z.int(),
  total_tokens: z.int(),
  prompt_tokens_details: z.object({ cached_tokens: z.int() }),
}).meta({ id: "Usage" });

function answer<Choice extends z.ZodRawShape>(object: string, choice: Choice) {
  const finish_reason = z.enum(["stop", "length", "tool_calls"]).nullable();
  return z.object({
    id: z.string(),
    object: z.literal(object),
    created: z.int(),
    model: z.string(),
    choices: z.array(z.object({ index: z.int(), finish_reason, ...choice })),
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

const LOGPROB = z.object({ token: z.string(), logprob: z.number(), bytes: z.array(z.int()) });
const CHAT_LOGPROBS = z.object({
  content: z.array(LOGPROB.extend({ top_logprobs: z.array(LOGPROB) })),
  refusal: z.null(),
}).nullable();
const REPLY = z.object({
  role: z.literal("assistant"),
  content: z.string().nullable(),
  refusal: z.null(),
  reasoning_content: z.string().optional(),
  tool_calls: z.array(TOOL_CALL).optional(),
});
const CALL_DELTA = TOOL_CALL.extend({
  index: z.int(),
  function: TOOL_CALL.shape.function.partial({ name: true }),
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
  context_tokens: z.int().nullable(),
});
