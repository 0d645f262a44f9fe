// The adapter_config.json of a PEFT adapter: what Lathe reads of it, and what it must refuse.
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { readJson } from "../base/files.ts";

/** An option after which the adapter is no longer a fixed change to its base's weights. */
const unset = z.unknown().refine(
  (value) => !value || (Array.isArray(value) && !value.length),
  "is set, and Lathe cannot merge such an adapter",
).optional();

/** The other ways, such as PiSSA, OLoRA and LoftQ, also change the base that training runs on. */
const PLAIN_INITIALIZATION = /^(true|false|gaussian|eva|orthogonal|mica|nora)$/i;

const indices = z.array(z.int().nonnegative());
const pattern = z.string().refine((text) => {
  try {
    return new RegExp(text);
  } catch {
    return false;
  }
});
const ADAPTER = z.object({
  peft_type: z.literal("LORA", {
    error: ({ input }) => `is ${JSON.stringify(input)}, and only LORA adapters can be merged`,
  }),
  task_type: z.enum(["CAUSAL_LM", "FEATURE_EXTRACTION"], {
    error: ({ input }) => `is ${JSON.stringify(input)}, so this is no model that writes text`,
  }).nullish(),
  base_model_name_or_path: z.string().nullish(),
  revision: z.string().nullish(),
  lora_alpha: z.number().default(8),
  alpha_pattern: z.record(pattern, z.number()).nullish(),
  use_rslora: z.boolean().default(false),
  use_dora: z.boolean().default(false),
  /** Of the token table, or of each named module. */
  trainable_token_indices: z.union([indices, z.record(pattern, indices)]).nullish(),
  init_lora_weights: z.unknown().refine((value) => PLAIN_INITIALIZATION.test(`${value}`), {
    error: ({ input }) =>
      `is ${JSON.stringify(input)}, which may have changed the base: save the adapter with ` +
      `path_initial_model_for_weight_conversion, or call \`merge_and_unload\``,
  }).optional(),
  layer_replication: unset,
  target_parameters: unset,
  alora_invocation_tokens: unset,
  use_qalora: unset,
  use_bdlora: unset,
  arrow_config: unset,
  kasa_config: unset,
  monteclora_config: unset,
});

export type AdapterConfig = z.infer<typeof ADAPTER>;

export async function readAdapterConfig(path: string): Promise<AdapterConfig> {
  const { data, error } = ADAPTER.safeParse(await readJson(path));
  if (!error) return data;
  const { path: field, message } = error.issues[0];
  const joint = message.startsWith("is ") ? " " : ": ";
  throw new InputError(`Cannot use ${path}: ${field.join(".")}${joint}${message}`);
}

/** The value of the first pattern that matches the end of a module's name, as PEFT picks it. */
export function patternValue<T>(patterns: Record<string, T>, module: string): T | undefined {
  return Object.entries(patterns)
    .find(([pattern]) => new RegExp(`^(.*\\.)?(${pattern})$`).test(module))?.[1];
}
