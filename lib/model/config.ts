// Turns a checkpoint's config.json into a shape, and refuses what a shape cannot say.
import type { z } from "zod";
import { InputError } from "../base/errors.ts";
import type { Fail } from "./config_fields.ts";
import * as schemas from "./config_schemas.ts";
import * as shapes from "./config_shapes.ts";
import { FAMILIES, type FamilyName } from "./families.ts";
import type { Shape } from "./transformer.ts";

type Parse = <T>(schema: z.ZodType<T>) => T;

function reader<T>(schema: z.ZodType<T>, shapeOf: (config: T, fail: Fail) => shapes.Sizes) {
  return (parse: Parse, fail: Fail) => shapeOf(parse(schema), fail);
}

const READERS: Record<FamilyName, ReturnType<typeof reader>> = {
  gpt2: reader(schemas.GPT2_CONFIG, shapes.gpt2Shape),
  llama: reader(schemas.LLAMA_CONFIG, shapes.llamaShape),
  mistral: reader(schemas.MISTRAL_CONFIG, shapes.mistralShape),
  qwen2: reader(schemas.QWEN2_CONFIG, shapes.qwenShape),
  qwen3: reader(schemas.QWEN3_CONFIG, shapes.qwenShape),
  qwen3_moe: reader(schemas.QWEN3_MOE_CONFIG, shapes.qwenMoeShape),
  gemma3_text: reader(schemas.GEMMA3_CONFIG, shapes.gemmaShape),
  phi3: reader(schemas.PHI3_CONFIG, shapes.phiShape),
  smollm3: reader(schemas.SMOLLM3_CONFIG, shapes.smolShape),
  qwen3_5_text: reader(schemas.QWEN3_5_CONFIG, shapes.qwen35Shape),
  gemma4_text: reader(schemas.GEMMA4_CONFIG, shapes.gemma4Shape),
  lfm2: reader(schemas.LFM2_CONFIG, shapes.lfm2Shape),
  ministral3: reader(schemas.MINISTRAL3_CONFIG, shapes.ministralShape),
  granite: reader(schemas.GRANITE_CONFIG, shapes.graniteShape),
  granitemoehybrid: reader(schemas.GRANITE_HYBRID_CONFIG, shapes.graniteShape),
  olmo2: reader(schemas.OLMO2_CONFIG, shapes.llamaShape),
  olmo3: reader(schemas.OLMO3_CONFIG, shapes.olmo3Shape),
};

const GGUF_ADVICE = "If llama.cpp runs this model, give Lathe its GGUF file instead: " +
  "owner/name-GGUF:BF16 from the Hub, or what llama.cpp's " +
  "`python convert_hf_to_gguf.py FOLDER --outtype bf16` writes";

/** Reads a parsed config.json. `source` names it in errors. */
export function shapeFromConfig(json: unknown, source: string): Shape {
  const config = schemas.MULTIMODAL_CONFIG.safeParse(json).data ?? json;
  const family = (config as { model_type?: unknown } | null)?.model_type;
  if (typeof family !== "string" || !Object.hasOwn(FAMILIES, family)) {
    throw new InputError(
      `${source} has the unsupported architecture ${JSON.stringify(family ?? null)} ` +
        `(model_type); Lathe compiles ${Object.keys(FAMILIES).join(", ")}. ${GGUF_ADVICE}`,
    );
  }
  const fail = (fault: string): never => {
    throw new InputError(`Cannot use the config.json of ${source}: ${fault}`);
  };
  const parse: Parse = (schema) => {
    const { data, error } = schema.safeParse(config);
    if (!error) return data;
    const { path, message, code } = error.issues[0];
    const advice = message.endsWith("implemented") && path[0] !== "quantization_config";
    const fault = `${path.join(".")}${code === "custom" ? "" : ":"} ${message}`;
    return fail(advice ? `${fault}. ${GGUF_ADVICE}` : fault);
  };
  return { family: family as FamilyName, ...READERS[family as FamilyName](parse, fail) };
}
