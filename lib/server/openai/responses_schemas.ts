// The wire format of OpenAI's Responses API, as far as it needs no stored state.
import { z } from "zod";
import { EFFORTS } from "../../chat/conversation.ts";
import { CONFIDENCE, TIMINGS } from "../answer.ts";
import { CONTROLS, TOKEN_COUNT } from "../controls.ts";
import { LIMITS } from "../limits.ts";
import { TOP_LOGPROBS } from "../logprobs.ts";
import { FUNCTION, HOSTED_TOOL, JSON_OBJECT, listOrText, markHosted } from "../request_parts.ts";
import { onlyTypes, TOOL_NAME } from "../request_parts.ts";
import { IGNORED } from "../unknown_fields.ts";
import { NAMED_SCHEMA } from "./schemas.ts";
import { CUSTOM, GRAMMAR } from "./tools.ts";

const STATELESS = "Lathe stores no responses, so send the whole conversation as input";
const needsState = z.null(STATELESS).optional().describe("Refused");

const TEXTS = listOrText(
  z.discriminatedUnion("type", [
    z.object({
      type: z.enum(["input_text", "output_text", "text", "reasoning_text", "summary_text"]),
      text: z.string(),
      logprobs: IGNORED,
    }),
    z.object({ type: z.literal("refusal"), refusal: z.string() }),
  ], onlyTypes("only text")),
);

const OWN_TOOL = z.discriminatedUnion("type", [
  FUNCTION.extend({ type: z.literal("function"), output_schema: IGNORED }),
  CUSTOM.extend({
    type: z.literal("custom"),
    format: z.discriminatedUnion("type", [
      z.object({ type: z.literal("text") }),
      GRAMMAR.extend({ type: z.literal("grammar") }),
    ]).optional(),
  }),
]);
const TOOLS = z.array(z.preprocess(
  markHosted(["function", "custom", "namespace"]),
  z.discriminatedUnion("type", [
    ...OWN_TOOL.options,
    CUSTOM.extend({ type: z.literal("namespace"), tools: z.array(OWN_TOOL) }),
    HOSTED_TOOL,
  ], onlyTypes("tools of type function, custom or namespace")),
)).max(LIMITS.tools);
export type DeclaredTool = z.output<typeof TOOLS>[number];

const NAMED = z.object({ name: z.string(), namespace: z.string().optional() });
const FUNCTION_CALL = NAMED.extend({ call_id: z.string(), arguments: z.string() });
const CUSTOM_CALL = NAMED.extend({ call_id: z.string(), input: z.string() });

const INPUT_ITEM = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("message").optional(),
    role: z.enum(["system", "developer", "user", "assistant"]),
    content: TEXTS,
  }),
  FUNCTION_CALL.extend({ type: z.literal("function_call") }),
  CUSTOM_CALL.extend({ type: z.literal("custom_tool_call") }),
  z.object({
    type: z.enum(["function_call_output", "custom_tool_call_output"]),
    call_id: z.string().optional(),
    output: TEXTS,
  }),
  z.object({ type: z.literal("additional_tools"), tools: TOOLS }),
  z.object({ type: z.literal("reasoning"), content: TEXTS.optional(), summary: TEXTS.optional() }),
  z.object({ type: z.literal("item_reference"), id: z.string() }),
], onlyTypes("messages, reasoning, and calls of function or custom tools and their output"));
export type InputItem = z.output<typeof INPUT_ITEM>;

const FORMAT = z.discriminatedUnion("type", [
  z.object({ type: z.enum(["text", "json_object"]) }),
  NAMED_SCHEMA.extend({ type: z.literal("json_schema") }),
]);

export const RESPONSE_REQUEST = CONTROLS.extend({
  input: listOrText(INPUT_ITEM, (content) => ({ role: "user", content })).optional(),
  instructions: z.string().optional(),
  max_output_tokens: TOKEN_COUNT,
  stream: z.boolean().optional(),
  text: z.object({ format: FORMAT.optional() }).optional(),
  tools: TOOLS.optional(),
  tool_choice: z.union([
    z.enum(["none", "auto", "required"]),
    z.discriminatedUnion("type", [
      NAMED.extend({ type: z.enum(["function", "custom"]), name: TOOL_NAME }),
      z.object({
        type: z.literal("allowed_tools"),
        mode: z.enum(["auto", "required"]),
        tools: z.array(NAMED.partial().extend({ type: z.string() })),
      }),
    ]),
  ], "Give none, auto, required, a function, a custom tool or allowed_tools").optional(),
  parallel_tool_calls: z.boolean().optional(),
  reasoning: z.object({
    effort: z.enum(EFFORTS).optional(),
    summary: z.string().optional(),
    generate_summary: z.string().optional(),
    context: IGNORED,
  }).optional(),
  truncation: z.enum(["auto", "disabled"]).optional()
    .describe("auto leaves out the oldest turns of a history that is too long"),
  chat_template_kwargs: JSON_OBJECT.optional(),
  include: z.array(z.string()).optional(),
  top_logprobs: TOP_LOGPROBS,
  metadata: JSON_OBJECT.optional().describe("Repeated in the answer"),
  background: z.literal(false, "Lathe stores no responses, so wait for this one").optional(),
  previous_response_id: needsState,
  conversation: needsState,
  prompt: needsState,
  image: IGNORED,
  background_options: IGNORED,
  user: IGNORED,
});
export type ResponseRequest = z.output<typeof RESPONSE_REQUEST>;

const STATUS = z.enum(["in_progress", "completed", "incomplete"]);
const item = <Type extends string>(type: Type) =>
  z.object({ type: z.literal(type), id: z.string(), status: STATUS });
const part = <Type extends string>(type: Type) =>
  z.looseObject({ type: z.literal(type), text: z.string() });

const OUTPUT_ITEM = z.discriminatedUnion("type", [
  item("message").extend({ role: z.literal("assistant"), content: z.array(part("output_text")) }),
  item("reasoning").extend({
    content: z.array(part("reasoning_text")),
    summary: z.array(part("summary_text")),
  }),
  item("function_call").extend(FUNCTION_CALL.shape),
  item("custom_tool_call").extend(CUSTOM_CALL.shape),
]);
export type OutputItem = z.infer<typeof OUTPUT_ITEM>;

export const RESPONSE = z.looseObject({
  id: z.string(),
  object: z.literal("response"),
  created_at: z.int(),
  model: z.string(),
  status: z.enum([...STATUS.options, "failed"]),
  output: z.array(OUTPUT_ITEM),
  error: z.object({ code: z.string(), message: z.string() }).nullable(),
  incomplete_details: z.object({ reason: z.literal("max_output_tokens") }).nullable(),
  usage: z.object({
    input_tokens: z.int(),
    input_tokens_details: z.object({ cached_tokens: z.int(), cache_write_tokens: z.int() }),
    output_tokens: z.int(),
    output_tokens_details: z.object({ reasoning_tokens: z.int() }),
    total_tokens: z.int(),
  }).nullable(),
  timings: TIMINGS.optional(),
  confidence: CONFIDENCE,
});
export type ResponseObject = z.infer<typeof RESPONSE>;

export const RESPONSE_EVENT = z.looseObject({ type: z.string(), sequence_number: z.int() });
