import { join } from "node:path";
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
const IS_WINDOWS = Deno.build.os === "windows";
/** CUDA is tried before Vulkan, so no card is listed twice. Metal is part of the main build. */
const GPU_BUILDS = [
  { flavour: "cuda", within: "", backend: "CUDA" },
  { flavour: "cuda-ext", within: "fallback", backend: "CUDA" },
  { flavour: "vulkan", within: "", backend: "Vulkan" },
] as const;
const DRIVERS = {
  CUDA: IS_WINDOWS ? "nvcuda.dll" : "libcuda.so.1",
  Vulkan: IS_WINDOWS ? "vulkan-1.dll" : "libvulkan.so.1",
};
let search: Promise<void> | undefined;

interface Device {
  gpu: Gpu;
  device: Deno.PointerValue;
}

/** The GPUs that llama.cpp can use, with the memory that is free on each now. */
export async function listGpus(): Promise<Gpu[]> {
  return (await gpuDevices()).map(({ gpu }) => gpu);
}

export async function gpuDevices(): Promise<Device[]> {
  const lib = native();
  await (search ??= loadBackends(lib));
  return registered(lib);
}

/** A build weighs up to 360 MB, so it is fetched only where its driver is installed. */
async function loadBackends(lib: Native): Promise<void> {
  for (const { flavour, within, backend } of GPU_BUILDS) {
    if (registered(lib).length || lib.ggml_backend_reg_by_name(cString(backend))) continue;
    const folder = canOpen(DRIVERS[backend]) && await gpuBuildFolder(flavour);
    if (!folder) continue;
    const file = libraryFile(join(folder, within), `ggml-${backend.toLowerCase()}`);
    lib.ggml_backend_load(cString(file));
  }
}

function canOpen(library: string): boolean {
  try {
    Deno.dlopen(library, {}).close();
    return true;
  } catch {
    return false;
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
