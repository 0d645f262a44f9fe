// What becomes of a request's fields that its route does not have. Clients send many that were
// meant for other servers, so only those that would change the answer are refused.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { editDistance } from "../planner/names.ts";
import { ApiError, invalid } from "./errors.ts";
import { LIMITS } from "./limits.ts";

/** In a route's schema, a field that is known and has no effect. */
export const IGNORED = z.unknown().optional().describe("Accepted, and has no effect");

/** llama-server's and OpenAI's other names for fields. Our own name wins if both are given. */
const ALIASES = {
  repeat_penalty: "repetition_penalty",
  n_predict: "max_tokens",
  max_completion_tokens: "max_tokens",
};

/** Fields that change an answer, each with the values at which it does not, besides null. */
const NEUTRAL_VALUES = new Map<string, unknown[]>(Object.entries({
  // OpenAI's, and those of Lathe's other routes.
  audio: [],
  best_of: [1],
  echo: [false],
  format: ["", "raw"],
  function_call: ["none"],
  functions: [[]],
  logprobs: [false],
  messages: [],
  modalities: [["text"]],
  n: [1],
  prompt: [],
  response_format: [{ type: "text" }],
  stream: [false],
  suffix: [""],
  system: [""],
  tool_choice: ["auto", "none"],
  tools: [[]],
  top_logprobs: [0],
  web_search_options: [],
  // llama-server's and OpenRouter's.
  dry_multiplier: [0],
  dynatemp_range: [0],
  json_schema: [],
  lora: [[]],
  mirostat: [0],
  n_probs: [0],
  tfs_z: [1],
  top_a: [0],
  top_n_sigma: [-1, 0],
  typical_p: [1],
  xtc_probability: [0],
  // vLLM's.
  add_generation_prompt: [true],
  allowed_token_ids: [],
  bad_words: [[]],
  chat_template: [],
  continue_final_message: [false],
  documents: [[]],
  guided_choice: [],
  guided_grammar: [],
  guided_json: [],
  guided_regex: [],
  include_stop_str_in_output: [false],
  prompt_logprobs: [],
  skip_special_tokens: [true],
  stop_token_ids: [[]],
  structured_outputs: [],
  truncate_prompt_tokens: [],
  use_beam_search: [false],
}));

/** One edit turns shorter names into other real fields, as `top_p` into `top_a`. */
const SHORTEST_MISSPELLED = 6;
const LISTED_FIELDS = 16;
const LISTED_CHARACTERS = 64;

/** Gives the fields that `shape` knows, and the names of those that will have no effect. */
export function screenFields(
  shape: z.ZodRawShape,
  body: Record<string, unknown>,
): { fields: Record<string, unknown>; ignored: string[] } {
  if (Object.keys(body).length > LIMITS.fields) {
    throw invalid(`The body has over ${LIMITS.fields} fields`);
  }
  const known = (name: string) => Object.hasOwn(shape, name);
  const plainNames = Object.keys(shape).filter((name) => shape[name] !== IGNORED)
    .map((name) => [name, plain(name)]);
  const [fields, ignored] = [{} as Record<string, unknown>, [] as string[]];
  for (const [name, value] of Object.entries(body)) {
    const alias = ALIASES[name as keyof typeof ALIASES];
    if (known(name) && shape[name] !== IGNORED) fields[name] = value ?? fields[name] ?? value;
    else if (known(alias)) fields[alias] ??= value;
    else if (value !== null) {
      if (!known(name)) refuseIfItMatters(name, value, plainNames);
      ignored.push(name);
    }
  }
  return { fields, ignored };
}

/** For a response header. The names are the client's text, so they are encoded and cut short. */
export function listFields(names: readonly string[]): string {
  return names.slice(0, LISTED_FIELDS)
    .map((name) => encodeURIComponent(name.slice(0, LISTED_CHARACTERS).toWellFormed())).join(", ");
}

function refuseIfItMatters(name: string, value: unknown, plainNames: string[][]): void {
  const refusal = (why: string) => new ApiError(400, "unsupported_parameter", why, name);
  const neutral = NEUTRAL_VALUES.get(name);
  if (neutral?.some((each) => isDeepStrictEqual(each, value))) return;
  if (neutral) {
    const or = neutral.length ? `, or give ${JSON.stringify(neutral[0])}` : "";
    throw refusal(`${name} would change the answer, and this route lacks it: leave it out${or}`);
  }
  const given = plain(name);
  const meant = plainNames.find(([, own]) =>
    own === given || (own.length >= SHORTEST_MISSPELLED &&
      Math.abs(own.length - given.length) <= 1 && editDistance(own, given) <= 1)
  );
  if (meant) throw refusal(`There is no field ${name}: did you mean ${meant[0]}?`);
}

function plain(name: string): string {
  return name.toLowerCase().replace(/[-_ ]/g, "");
}
