import { join } from "node:path";
import { hasCudaRuntime, hasGpu } from "../gpu/drivers.ts";
import { DEVICE_TYPE } from "./abi.ts";
import { gpuBuildFolder, libraryFile } from "./binaries.ts";
import { type Native, native } from "./native.ts";
import { cString, readCString } from "../../base/c_struct.ts";

export interface Gpu {
  backend: "cuda" | "metal" | "vulkan";
  name: string;
  /** It shares the host's memory. */
  integrated: boolean;
  memory_bytes: number;
  free_memory_bytes: number;
}

/** Keyed by the name that each has in ggml's registry. */
const BACKENDS: Record<string, Gpu["backend"]> = { CUDA: "cuda", MTL: "metal", Vulkan: "vulkan" };
/** CUDA is tried before Vulkan, so no card is listed twice. Metal is part of the main build. */
const GPU_BUILDS = [
  { flavour: "cuda", within: "", backend: "CUDA", canRun: () => hasCudaRuntime(13) },
  { flavour: "cuda-ext", within: "fallback", backend: "CUDA", canRun: () => hasCudaRuntime(12) },
  { flavour: "vulkan", within: "", backend: "Vulkan", canRun: () => true },
] as const;
let search: Promise<void> | undefined;

export interface Device {
  gpu: Gpu;
  device: Deno.PointerValue;
}

/** It loads drivers, so only a GPU's own process calls it. */
export async function gpuDevices(): Promise<Device[]> {
  const lib = native();
  await (search ??= loadBackends(lib));
  return registered(lib);
}

/** All discrete cards, or else one that is integrated. */
export async function preferredDevices(): Promise<Device[]> {
  const found = await gpuDevices();
  const discrete = found.filter(({ gpu }) => !gpu.integrated);
  return discrete.length ? discrete : found.slice(0, 1);
}

/** A build weighs up to 400 MB, so it is fetched only where its driver has a GPU. */
async function loadBackends(lib: Native): Promise<void> {
  for (const { flavour, within, backend, canRun } of GPU_BUILDS) {
    if (registered(lib).length || lib.ggml_backend_reg_by_name(cString(backend))) continue;
    const folder = hasGpu(backend) && canRun() && await gpuBuildFolder(flavour);
    if (!folder) continue;
    const file = libraryFile(join(folder, within), `ggml-${backend.toLowerCase()}`);
    lib.ggml_backend_load(cString(file));
  }
  if (!registered(lib).length && hasGpu("CUDA")) {
    throw new Error("llama.cpp needs CUDA 12 or 13 with cuBLAS, or a Vulkan driver, for NVIDIA's");
  }
}

function registered(lib: Native): Device[] {
  const length = Number(lib.ggml_backend_dev_count());
  return Array.from({ length }, (_, index) => lib.ggml_backend_dev_get(BigInt(index)))
    .flatMap((device) => {
      const type = lib.ggml_backend_dev_type(device);
      const registry = lib.ggml_backend_dev_backend_reg(device);
      const backend = BACKENDS[readCString(lib.ggml_backend_reg_name(registry))];
      if (!backend || !Object.values(DEVICE_TYPE).includes(type)) return [];
      const [free, total] = [new BigUint64Array(1), new BigUint64Array(1)];
      lib.ggml_backend_dev_memory(device, free, total);
      const gpu = {
        backend,
        name: readCString(lib.ggml_backend_dev_description(device)),
        integrated: type === DEVICE_TYPE.integrated,
        memory_bytes: Number(total[0]),
        free_memory_bytes: Number(free[0]),
      };
      return [{ gpu, device }];
    });
}
