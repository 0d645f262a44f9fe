import { type SamplingDefaults, UNSUPPORTED_CUTS } from "../model/sampling_defaults.ts";
import { type GenerationRequest, Refusal, type Sampling } from "./protocol.ts";

/** Fills in what a request leaves open with the model's own settings, as Transformers does. */
export function withModelDefaults(
  request: GenerationRequest,
  defaults: SamplingDefaults = {},
): GenerationRequest {
  if (request.modelDefaults === false || request.maxTokens === 0) return request;
  const { unsupported = {}, stop, maxTokens, maxLength, ...own } = defaults;
  const given = Object.entries(request.sampling).filter(([, value]) => value !== undefined);
  const sampling: Sampling = { ...request.usualSampling, ...own, ...Object.fromEntries(given) };
  const lacking = Object.keys(unsupported)
    .filter((key) => sampling.temperature !== 0 || !(key in UNSUPPORTED_CUTS));
  if (lacking.length) {
    const settings = lacking.map((key) => `${key} to ${JSON.stringify(unsupported[key])}`);
    throw new Refusal(
      `The model's generation config sets ${settings.join(" and ")}, which Lathe cannot honour: ` +
        'remove that from the model, or send "model_defaults": false',
      "model_defaults",
      "unsupported_parameter",
    );
  }
  return {
    ...request,
    sampling,
    stop: request.stop ?? stop,
    maxTokens: request.maxTokens ?? maxTokens,
    maxLength: (request.maxTokens ?? maxTokens) === undefined ? maxLength : undefined,
  };
}
