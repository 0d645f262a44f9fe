// The wire format of Ollama's routes that generate.
import { z } from "zod";
import { EFFORTS } from "../../chat/conversation.ts";
import { CONFIDENCE } from "../answer.ts";
import { CONTROLS } from "../controls.ts";
import { LIMITS } from "../limits.ts";
import { LOGPROBS, TOP_LOGPROBS } from "../logprobs.ts";
import { FUNCTION, JSON_OBJECT, JSON_SCHEMA } from "../request_parts.ts";
import { IGNORED } from "../unknown_fields.ts";
import { KEEP_ALIVE } from "./wire.ts";

/** Those that tune Ollama's engine, or that it no longer reads. */
const TUNING =
  `draft_num_predict embedding_only f16_kv logits_all low_vram main_gpu num_batch num_gpu
  num_gqa num_keep num_thread numa penalize_newline use_mlock use_mmap vocab_only`.split(/\s+/);

export const OPTIONS = CONTROLS.omit({ model: true }).extend({
  ...Object.fromEntries(TUNING.map((name) => [name, IGNORED])) as Record<never, never>,
  num_predict: z.int().optional().describe("Below zero is no limit"),
  num_ctx: z.int().optional().describe("The context is set when a model is loaded"),
  repeat_penalty: CONTROLS.shape.repetition_penalty,
});

const SHARED = CONTROLS.extend({
  options: OPTIONS.optional(),
  stream: z.boolean().optional().describe("Default true"),
  format: z.union([z.enum(["", "json"]), JSON_SCHEMA], "Give json or a schema").optional(),
  think: z.union([z.boolean(), z.enum(EFFORTS)], "Give true, false, low, medium, high or max")
    .optional(),
  truncate: z.boolean().optional().describe("false: refuse a history that is too long"),
  logprobs: z.boolean().optional(),
  top_logprobs: TOP_LOGPROBS,
  keep_alive: KEEP_ALIVE,
  shift: IGNORED,
});
export type SharedRequest = z.output<typeof SHARED>;

const TOOL_CALL = z.object({
  id: z.string().optional(),
  type: z.string().optional(),
  function: z.object({
    index: z.int().optional(),
    name: z.string(),
    arguments: JSON_OBJECT.optional(),
  }),
});

const MESSAGE = z.object({
  role: z.preprocess(
    (role) => typeof role === "string" ? role.toLowerCase() : role,
    z.enum(["system", "user", "assistant", "tool"]),
  ),
  content: z.string().optional(),
  thinking: z.string().optional(),
  tool_calls: z.array(TOOL_CALL).optional(),
  tool_name: z.string().optional(),
  name: z.string().optional(),
  tool_call_id: z.string().optional(),
});

export const CHAT_REQUEST = SHARED.extend({
  messages: z.array(MESSAGE).optional().describe("With none, the model is only loaded"),
  tools: z.array(z.object({ type: z.enum(["function", ""]).optional(), function: FUNCTION }))
    .max(LIMITS.tools).optional(),
});
export type ChatRequest = z.output<typeof CHAT_REQUEST>;

export const GENERATE_REQUEST = SHARED.extend({
  prompt: z.string().optional().describe("With none, the model is only loaded"),
  system: z.string().optional(),
  raw: z.boolean().optional().describe("Continue the prompt, with no chat template"),
  context: z.array(z.int()).optional().describe("That of an earlier answer, to go on from it"),
});
export type GenerateRequest = z.output<typeof GENERATE_REQUEST>;

const PART = z.object({
  model: z.string(),
  created_at: z.string(),
  done: z.boolean(),
  done_reason: z.enum(["stop", "length", "load", "unload"]).optional(),
  total_duration: z.int().optional().describe("In nanoseconds, like the others"),
  load_duration: z.int().optional(),
  prompt_eval_count: z.int().optional(),
  prompt_eval_cached_count: z.int().optional(),
  prompt_eval_duration: z.int().optional(),
  eval_count: z.int().optional(),
  eval_duration: z.int().optional(),
  logprobs: LOGPROBS.optional(),
  confidence: CONFIDENCE,
});

export const CHAT = PART.extend({ message: MESSAGE });
export const GENERATED = PART.extend({
  response: z.string(),
  thinking: z.string().optional(),
  context: z.array(z.int()).optional(),
});
