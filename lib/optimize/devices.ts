// The GPU's part in a search. The policy knows only CPUs, so every variant is simply tried on it.
import { InputError } from "../base/errors.ts";
import { usableThreads } from "../host/limits.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { knownGpus } from "../runtimes/gpu/channel.ts";
import { GPU_ENGINE, mayUseGpu, refuseGpuLayers } from "../variant/device.ts";
import type { Candidate } from "./candidates.ts";
import type { OptimizeRequest } from "./options.ts";
import type { SpeedForecast } from "./search.ts";
import type { Trial } from "./trials.ts";

/** How a search runs its variants on the host's GPUs. */
export interface GpuSearch {
  names: string[];
  settings: EngineSettings;
}

/** Nothing if there is no GPU, or the request rules it out. */
export async function gpuSearchOf(request: OptimizeRequest): Promise<GpuSearch | undefined> {
  const { gpu_layers = "auto", runtime = "gguf", threads = usableThreads() } = request;
  if (gpu_layers === 0) return undefined;
  if (!mayUseGpu({ runtime }, request)) {
    if (gpu_layers === "auto") return undefined;
    throw new InputError(`--gpu-layers ${gpu_layers} is for GGUF variants on ${GPU_ENGINE} only`);
  }
  const names = (await knownGpus()).map(({ name }) => name);
  if (!names.length) return void refuseGpuLayers(gpu_layers);
  return { names, settings: { threads, engine: GPU_ENGINE, gpu_layers } };
}

export function isOnGpu({ tuning }: Trial): boolean {
  return !!tuning.settings.gpu_layers;
}

/** The CPU's forecast, or the GPU's times if they are better: those of the nearest size, scaled. */
export function onFasterDevice<Forecast extends SpeedForecast>(
  onCpu: Forecast,
  { model, recipe, bytes }: Candidate,
  trials: readonly Trial[],
): Forecast {
  const distance = ({ variant }: Trial) => Math.abs(Math.log(variant.bytes / bytes));
  const [kin] = trials.filter((trial) => isOnGpu(trial) && !trial.check.fault)
    .filter(({ candidate }) => candidate.model === model && mayUseGpu(recipe, {}))
    .sort((a, b) => distance(a) - distance(b));
  if (!kin) return onCpu;
  // A step reads every weight once, and a prompt is bound by arithmetic.
  const decode_ms_per_token = kin.timing.decode_ms_per_token * bytes / kin.variant.bytes;
  if (decode_ms_per_token >= onCpu.decode_ms_per_token) return onCpu;
  const p95_bound_ms = kin.replay?.p95_bound_ms;
  return {
    ...onCpu,
    decode_ms_per_token,
    first_token_ms: kin.timing.first_token_ms,
    ...p95_bound_ms && { p95_bound_ms: p95_bound_ms * bytes / kin.variant.bytes },
  };
}
