// Whether a variant runs on a GPU.
import { InputError } from "../base/errors.ts";
import { sum } from "../math/stats.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { knownGpus } from "../runtimes/gpu/channel.ts";
import { ENGINES } from "../runtimes/registry.ts";
import { withEngine } from "./target.ts";
import type { Variant } from "./variant.ts";

export const GPU_ENGINE = "llama.cpp";
/** A generous guess at what a model takes of a GPU for its cache and its driver. */
const BESIDE_WEIGHTS_BYTES = 2 * 2 ** 30;

type Runnable = Parameters<typeof withEngine>[0];

/** Whether nothing about a variant, or the engine that was asked for, keeps it off a GPU. */
export function mayUseGpu(
  { runtime, task }: Runnable,
  { engine = GPU_ENGINE }: Partial<EngineSettings>,
): boolean {
  return engine === GPU_ENGINE && runtime === ENGINES[engine].format && task?.kind !== "encoder";
}

/** As `withEngine`, but where `gpu_layers` is left out or `auto`, a GPU is used if there is one. */
export async function withDevice(
  variant: Runnable,
  asked: EngineSettings,
): Promise<EngineSettings> {
  const { gpu_layers = "auto" } = asked;
  const usesGpu = gpu_layers !== 0 && mayUseGpu(variant, asked) && (await knownGpus()).length > 0;
  const layers = gpu_layers === "auto" && !usesGpu ? 0 : gpu_layers;
  const settings = await withEngine(variant, { ...asked, gpu_layers: layers });
  if (layers && variant.task?.kind === "encoder") {
    throw new InputError("--gpu-layers is not for an encoder, which runs on the CPU");
  }
  if (!usesGpu) refuseGpuLayers(layers);
  return settings;
}

/** Whether those of these that use a GPU can be loaded together, and each get what it would alone. */
export async function shareGpus(
  runs: readonly { variant: Pick<Variant, "bytes">; settings: EngineSettings }[],
): Promise<boolean> {
  const needs = runs.filter(({ settings }) => settings.gpu_layers)
    .map(({ variant }) => variant.bytes + BESIDE_WEIGHTS_BYTES);
  if (needs.length < 2) return true;
  return sum(needs) <= Math.max(...(await knownGpus()).map((gpu) => gpu.free_memory_bytes));
}

/** For a host that has no GPU. */
export function refuseGpuLayers(asked: EngineSettings["gpu_layers"]): void {
  if (!asked || asked === "auto") return;
  throw new InputError(
    `--gpu-layers ${asked} needs a GPU, and llama.cpp finds no CUDA, Metal or Vulkan device: ` +
      `install its driver, or use --gpu-layers 0`,
  );
}
