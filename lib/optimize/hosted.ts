// What this host would serve for a model, and its times and memory there, for the planner.
import { shellWords } from "../base/shell.ts";
import { usableThreads } from "../host/limits.ts";
import { thisHost } from "../host/identity.ts";
import { footprintOf } from "../measure/footprint.ts";
import { isDisturbed } from "../measure/rows.ts";
import { settingsOf } from "../measure/run_options.ts";
import { hostRows } from "../measure/store.ts";
import type { Workload } from "../measure/workload.ts";
import type { Layout } from "../model/weights.ts";
import type { HostPlan, PlanRequest } from "../planner/host_schemas.ts";
import { HostTimings } from "../planner/host_timings.ts";
import { type HostRequest, noHosts, planHosts, tooLarge } from "../planner/hosts.ts";
import { heldBytes } from "../policy/cost_model.ts";
import { loadPredictor } from "../policy/predictor.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { engineOf } from "../runtimes/registry.ts";
import { withEngine } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import { CapacityPlanner } from "./capacity.ts";
import { keptSettings, type Serving } from "./serving.ts";

/** One that is not built has no id and no path. */
export type Form =
  & Pick<Variant, "model" | "runtime" | "precision" | "method">
  & Partial<Pick<Variant, "id" | "path">>
  & { layout: Layout; serving?: Serving };

/** @param mayProbe Whether a host that is new to the engine may be timed for some seconds. */
export async function planOnThisHost(
  form: Form,
  request: HostRequest & Pick<PlanRequest, "input_tokens">,
  mayProbe: boolean,
): Promise<HostPlan> {
  const host = thisHost();
  const { model, layout, runtime, precision, method, path, serving } = form;
  const lengths = { prompt_tokens: request.input_tokens, output_tokens: request.output_tokens };
  const tokens = lengths.prompt_tokens + lengths.output_tokens;
  const { contextTokens } = layout.shape;
  if (tokens > contextTokens) {
    const reason = `A request has ${tokens} tokens, and the model's context holds ` +
      `${contextTokens}: lower --input-tokens or --output-tokens`;
    return noHosts(host, request, "context", reason);
  }
  const weightBytes = heldBytes(footprintOf(layout));
  if (weightBytes > host.memory_bytes) return tooLarge(host, request, weightBytes);

  const kept = { ...serving && keptSettings(serving), gpu_layers: 0, context_tokens: tokens };
  const settings = await withEngine(form, { ...settingsOf({}, kept), sequences: 1 });
  const probe = mayProbe ? [{ runtime, engine: settings.engine }] : [];
  const predictor = await loadPredictor({ probe });
  const run = { layout, runtime, settings };
  const predict = (workload: Workload) => predictor.predict({ ...run, workload });
  return planHosts(host, {
    variant: {
      ...{ model, precision, method, path: path ?? null },
      ...{ engine: engineOf(runtime, settings), threads: settings.threads },
    },
    timings: new HostTimings(lengths, predict, await timingsOf(form, settings)),
    memoryBytes(concurrency) {
      const workload = { ...lengths, concurrency };
      const limits = { max_memory_bytes: host.memory_bytes };
      return new CapacityPlanner(workload, limits, { least: tokens, most: tokens })
        .predict({ ...run, peakBytes: predict(workload).peak_memory_bytes }, predictor)
        .memory_bytes;
    },
    commandsFor: (batches) => commandsFor(form, settings, lengths, batches),
  }, request);
}

/** Those from a busy moment count only where there are no others of that workload. */
async function timingsOf({ id, runtime }: Form, settings: EngineSettings) {
  const keyOf = (own: EngineSettings) =>
    `${[engineOf(runtime, own), own.threads, own.cache_type, own.flash_attention, own.gpu_layers]}`;
  const rows = (await hostRows()).filter((row) => row.kind === "timing")
    .filter((row) => row.variant.id === id && keyOf(row.settings) === keyOf(settings));
  return rows.sort((a, b) => +isDisturbed(b.measured) - +isDisturbed(a.measured));
}

function commandsFor(
  { model, runtime, path }: Form,
  settings: EngineSettings,
  { prompt_tokens, output_tokens }: Omit<Workload, "concurrency">,
  batches: number[],
): string[] {
  const work = `--prompt-tokens ${prompt_tokens} --output-tokens ${output_tokens} --gpu-layers 0`;
  if (!path) return [`lathe optimize ${shellWords(model)} ${work}`];
  const { threads, cache_type, flash_attention: flash } = settings;
  const flags = [
    engineOf(runtime, settings) === "llama.cpp" && "--engine llama.cpp",
    threads !== usableThreads() && `--threads ${threads}`,
    cache_type && `--cache-type ${cache_type}`,
    flash !== undefined && `--flash-attention ${flash ? "on" : "off"}`,
  ].filter(Boolean);
  return batches.map((batch) =>
    ["lathe measure", shellWords(path), work, ...flags, `--concurrency ${batch}`].join(" ")
  );
}
