// The wire format of OpenAI's Responses API, as far as it needs no stored state.
import { z } from "zod";
import { EFFORTS } from "../../chat/conversation.ts";
import { TIMINGS } from "../answer.ts";
import { CONTROLS, JSON_OBJECT, TOKEN_COUNT } from "../controls.ts";
import { LIMITS } from "../limits.ts";
import { FUNCTION, FUNCTION_NAME, NAMED_SCHEMA } from "./schemas.ts";
import { IGNORED } from "../unknown_fields.ts";

const STATELESS = "Lathe stores no responses, so send the whole conversation as input";
const needsState = z.null(STATELESS).optional().describe("Refused");

/** Tells the client which of the `type`s that it sent is the one that Lathe lacks. */
function onlyTypes(known: string) {
  return {
    error: ({ input }: { input: unknown }) =>
      `Lathe takes ${known}, not ${JSON.stringify(Object(input).type ?? null).slice(0, 64)}`,
  };
}

/** Reads a string as the one item that it stands for, so that errors can point into a list. */
function listOrText<Item extends z.ZodType>(item: Item, fromText: (text: string) => object) {
  return z.preprocess(
    (value) => typeof value === "string" ? [fromText(value)] : value,
    z.array(item),
  )
    .meta({ oneOf: [{ type: "string" }, { type: "array", items: { type: "object" } }] });
}

const TEXTS = listOrText(
  z.discriminatedUnion("type", [
    z.object({
      type: z.enum(["input_text", "output_text", "text", "reasoning_text", "summary_text"]),
      text: z.string(),
    }),
    z.object({ type: z.literal("refusal"), refusal: z.string() }),
  ], onlyTypes("only text")),
  (text) => ({ type: "text", text }),
);
export type Texts = z.output<typeof TEXTS>;

const INPUT_ITEM = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("message").optional(),
    role: z.enum(["system", "developer", "user", "assistant"]),
    content: TEXTS,
  }),
  z.object({
    type: z.literal("function_call"),
    call_id: z.string(),
    name: z.string(),
    arguments: z.string(),
  }),
  z.object({ type: z.literal("function_call_output"), call_id: z.string(), output: TEXTS }),
  z.object({ type: z.literal("reasoning"), content: TEXTS.optional(), summary: TEXTS.optional() }),
  z.object({ type: z.literal("item_reference"), id: z.string() }),
], onlyTypes("messages, reasoning, and function calls and their output"));
export type InputItem = z.output<typeof INPUT_ITEM>;

const TOOL = z.discriminatedUnion(
  "type",
  [FUNCTION.extend({ type: z.literal("function") })],
  onlyTypes("only tools of type function"),
);

const FORMAT = z.discriminatedUnion("type", [
  z.object({ type: z.enum(["text", "json_object"]) }),
  NAMED_SCHEMA.extend({ type: z.literal("json_schema") }),
]);

export const RESPONSE_REQUEST = CONTROLS.extend({
  input: listOrText(INPUT_ITEM, (content) => ({ role: "user", content })),
  instructions: z.string().optional(),
  max_output_tokens: TOKEN_COUNT,
  stream: z.boolean().optional(),
  text: z.object({ format: FORMAT.optional() }).optional(),
  tools: z.array(TOOL).max(LIMITS.tools).optional(),
  tool_choice: z.union([
    z.enum(["none", "auto", "required"]),
    z.object({ type: z.literal("function"), name: FUNCTION_NAME }),
  ], "Give none, auto, required or a function").optional(),
  parallel_tool_calls: z.boolean().optional(),
  reasoning: z.object({ effort: z.enum(EFFORTS).optional(), summary: z.string().optional() })
    .optional(),
  chat_template_kwargs: JSON_OBJECT.optional(),
  include: z.array(
    z.string().refine((name) => !name.endsWith(".logprobs"), "Use /v1/chat/completions for these"),
  ).optional(),
  metadata: JSON_OBJECT.optional().describe("Repeated in the answer"),
  background: z.literal(false, "Lathe stores no responses, so wait for this one").optional(),
  previous_response_id: needsState,
  conversation: needsState,
  prompt: needsState,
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
  item("function_call").extend({ call_id: z.string(), name: z.string(), arguments: z.string() }),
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
    input_tokens_details: z.object({ cached_tokens: z.int() }),
    output_tokens: z.int(),
    output_tokens_details: z.object({ reasoning_tokens: z.int() }).optional(),
    total_tokens: z.int(),
  }).nullable(),
  timings: TIMINGS.optional(),
});
export type ResponseObject = z.infer<typeof RESPONSE>;

export const RESPONSE_EVENT = z.looseObject({ type: z.string(), sequence_number: z.int() });
