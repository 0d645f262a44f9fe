import { join } from "node:path";
import { buildFolder, libraryFile } from "./binaries.ts";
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
const DEVICE_TYPE = { discrete: 1, integrated: 2 };
let searched = false;

/** The GPUs that llama.cpp can use, with the memory that is free on each now. */
export function listGpus(): Gpu[] {
  return gpuDevices().map(({ gpu }) => gpu);
}

/** Metal is part of the main build. CUDA is tried before Vulkan, so no card is listed twice. */
export function gpuDevices(): { gpu: Gpu; device: Deno.PointerValue }[] {
  const lib = native();
  if (!searched) {
    searched = true;
    const [cuda, olderCuda, vulkan] = (["cuda", "cuda-ext", "vulkan"] as const).map(buildFolder);
    const candidates = [
      [cuda, "CUDA"],
      [olderCuda && join(olderCuda, "fallback"), "CUDA"],
      [vulkan, "Vulkan"],
    ] as const;
    for (const [folder, backend] of candidates) {
      if (!folder || registered(lib).length) continue;
      if (lib.ggml_backend_reg_by_name(cString(backend))) continue;
      // Without its driver a back end does not load, and so adds no device.
      lib.ggml_backend_load(cString(libraryFile(folder, `ggml-${backend.toLowerCase()}`)));
    }
  }
  return registered(lib);
}

function registered(lib: Native): ReturnType<typeof gpuDevices> {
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
