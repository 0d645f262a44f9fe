import { z } from "zod";
import { InputError } from "../base/errors.ts";
import {
  DEFAULT_CONTEXT_TOKENS,
  type EngineSettings,
  type FullSettings,
  MAX_SEQUENCES,
  MAX_TOKENS,
  SETTINGS,
} from "../runtimes/engine.ts";

const tokens = z.int().min(1).max(MAX_TOKENS);

/** `concurrency` requests at once, each with its own prompt and output of these lengths. */
export const WORKLOAD = z.object({
  prompt_tokens: tokens,
  output_tokens: tokens,
  concurrency: z.int().min(1).max(MAX_SEQUENCES),
});
export type Workload = z.infer<typeof WORKLOAD>;

export const DEFAULT_WORKLOAD: Workload = { prompt_tokens: 32, output_tokens: 64, concurrency: 1 };

/** The settings with their defaults, and with room for the workload. */
export function settingsFor(settings: EngineSettings, workload: Workload): FullSettings {
  const fault = WORKLOAD.safeParse(workload).error?.issues[0];
  if (fault) throw new InputError(`Bad workload: ${fault.path.join(".")}: ${fault.message}`);
  const { data, error } = SETTINGS.safeParse({
    ...settings,
    sequences: Math.max(settings.sequences ?? 1, workload.concurrency),
    context_tokens: Math.max(
      settings.context_tokens ?? DEFAULT_CONTEXT_TOKENS,
      workload.prompt_tokens + workload.output_tokens,
    ),
    gpu_layers: settings.gpu_layers ?? 0,
  });
  if (!error) return data;
  throw new InputError(`Bad setting: ${error.issues[0].path}: ${error.issues[0].message}`);
}

export function checkContext(workload: Workload, contextTokens: number): void {
  const { prompt_tokens: prompt, output_tokens: output } = workload;
  if (prompt + output > contextTokens) {
    throw new InputError(
      `Cannot fit ${prompt} prompt and ${output} output tokens in this model's context of ` +
        `${contextTokens}: lower --prompt-tokens or --output-tokens`,
    );
  }
}
