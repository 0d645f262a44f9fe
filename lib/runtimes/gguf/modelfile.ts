// What an Ollama model has besides its GGUF file. Lathe keeps that in a file beside the GGUF file.
import { existsSync } from "node:fs";
import { z } from "zod";
import { DamageError, InputError, messageOf, refuseNewer } from "../../base/errors.ts";
import { samplingFromConfig } from "../../model/sampling_defaults.ts";
import type { Tokenizer } from "../../model/tokenizer.ts";
import { jinjaFromGo } from "./go_template.ts";

export const MODELFILE_FORMAT = 1;
export const MODELFILE = z.object({
  format: z.literal(MODELFILE_FORMAT),
  /** In Go's template language. Absent where Ollama would not use it. */
  template: z.string().optional(),
  system: z.string().optional(),
  messages: z.array(
    z.object({ role: z.enum(["system", "user", "assistant"]), content: z.string().default("") }),
  ).optional(),
  params: z.record(z.string(), z.unknown()).optional(),
});
export type Modelfile = z.infer<typeof MODELFILE>;

/** The parameters that shape an answer, with their keys in generation_config.json. */
export const PARAMETERS = {
  temperature: "temperature",
  top_k: "top_k",
  top_p: "top_p",
  min_p: "min_p",
  typical_p: "typical_p",
  repeat_penalty: "repetition_penalty",
  repeat_last_n: "lathe.penalty_last_n",
  presence_penalty: "lathe.presence_penalty",
  frequency_penalty: "lathe.frequency_penalty",
  seed: "lathe.seed",
  num_predict: "max_new_tokens",
  stop: "stop_strings",
};
const DEFAULT_REPEAT_LAST_N = 64;

export function modelfilePath(gguf: string): string {
  return `${gguf}.ollama.json`;
}

/** The file that must go wherever a model goes, or none. */
export function modelfilesOf(gguf: string): string[] {
  return [modelfilePath(gguf)].filter(existsSync);
}

export function readModelfile(gguf: string): Modelfile | undefined {
  const [path] = modelfilesOf(gguf);
  if (!path) return undefined;
  const stored = JSON.parse(Deno.readTextFileSync(path));
  refuseNewer(`${path} has format`, stored, MODELFILE_FORMAT);
  const { data, error } = MODELFILE.safeParse(stored);
  if (!error) return data;
  throw new DamageError(path, `it has no valid ${error.issues[0].path}`, "Mend it, or remove it");
}

/** The parts of a file's tokenizer that a Modelfile replaces. */
export function withModelfile(
  { addsBos, chatTemplate, sampling }: Tokenizer,
  { template, system, messages = [], params = {} }: Modelfile,
): Pick<Tokenizer, "chatTemplate" | "leadingMessages" | "sampling"> {
  const given = { ...params };
  if (Object.keys(given).some((name) => name.endsWith("_penalty"))) {
    given.repeat_last_n ??= DEFAULT_REPEAT_LAST_N;
  }
  if (!(Number(given.num_predict) > 0)) delete given.num_predict;
  if (Number(given.seed) < 0) delete given.seed;
  const config = Object.entries(PARAMETERS).map(([name, key]) => [key, given[name]]);
  return {
    // Ollama adds the first token itself.
    chatTemplate: template ? (addsBos ? "{{ bos_token }}" : "") + jinjaOf(template) : chatTemplate,
    leadingMessages: [...system ? [{ role: "system", content: system } as const] : [], ...messages],
    sampling: { ...sampling, ...samplingFromConfig(Object.fromEntries(config)) },
  };
}

export function jinjaOf(template: string): string {
  try {
    return jinjaFromGo(template);
  } catch (error) {
    throw new InputError(`its TEMPLATE has ${messageOf(error)}, which Lathe cannot run`);
  }
}

/** Ollama takes the file's own template where that can do more than the Modelfile's. */
export function prefersJinja(jinja: string, go: string): boolean {
  const count = (text: string, abilities: RegExp[]) => abilities.filter((a) => a.test(text)).length;
  return go.includes("<|channel|>") ||
    count(jinja, [/tools|tool_call/, /<\/think>/]) >
      count(go, [/\.Tools/, /\.Thinking/, /\.Suffix/]);
}
