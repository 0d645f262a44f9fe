// Asks the drivers which GPUs there are, so that no build of llama.cpp is fetched in vain.
import { existsSync, readdirSync } from "node:fs";

export type Driver = "CUDA" | "Vulkan";

const IS_WINDOWS = Deno.build.os === "windows";
/** NVIDIA's, that of WSL, and those of Mali and Adreno. Every other GPU has a render node. */
const DEVICE_FILES = ["/dev/nvidiactl", "/dev/dxg", "/dev/mali0", "/dev/kgsl-3d0"];
const RENDER_NODES = "/dev/dri";

const CUDA_FUNCTIONS = {
  cuInit: { parameters: ["u32"], result: "i32" },
  cuDeviceGetCount: { parameters: ["buffer"], result: "i32" },
} as const;

const VULKAN_FUNCTIONS = {
  vkCreateInstance: { parameters: ["buffer", "pointer", "buffer"], result: "i32" },
  vkDestroyInstance: { parameters: ["u64", "pointer"], result: "void" },
  vkEnumeratePhysicalDevices: { parameters: ["u64", "buffer", "buffer"], result: "i32" },
  vkGetPhysicalDeviceProperties: { parameters: ["u64", "buffer"], result: "void" },
} as const;
/** From vulkan_core.h. Sizes and offsets count 32-bit words. */
const INSTANCE_INFO = { words: 16, type: 1 };
const DEVICE_PROPERTIES = { words: 206, deviceType: 4 };
/** Integrated, discrete and virtual. A software renderer's type is 4. */
const VULKAN_GPU_TYPES = [1, 2, 3];
const MAX_DEVICES = 64;

/** False if there is surely no GPU to use. It loads nothing, so any command can afford it. */
export function mayHaveGpu(): boolean {
  if (Deno.env.get("LATHE_NO_GPU")) return false;
  if (Deno.build.os !== "linux" || namedVulkanDevices()) return true;
  return DEVICE_FILES.some((path) => existsSync(path)) ||
    (existsSync(RENDER_NODES) && readdirSync(RENDER_NODES).some((name) => /^render/.test(name)));
}

/** It loads the driver, which may crash, so only a GPU's own process calls it. */
export function hasGpu(driver: Driver): boolean {
  return driver === "CUDA" ? hasCudaGpu() : hasVulkanGpu();
}

/** The driver does not bring these, and each build for CUDA needs one major version of them. */
export function hasCudaRuntime(version: number): boolean {
  return ["cudart", "cublas"].every((name) =>
    tryToOpen(IS_WINDOWS ? `${name}64_${version}.dll` : `lib${name}.so.${version}`, {})
  );
}

function hasCudaGpu(): boolean {
  const cuda = tryToOpen(IS_WINDOWS ? "nvcuda.dll" : "libcuda.so.1", CUDA_FUNCTIONS);
  const count = new Int32Array(1);
  return !!cuda && !cuda.cuInit(0) && !cuda.cuDeviceGetCount(count) && count[0] > 0;
}

function hasVulkanGpu(): boolean {
  const vulkan = tryToOpen(IS_WINDOWS ? "vulkan-1.dll" : "libvulkan.so.1", VULKAN_FUNCTIONS);
  const info = new Uint32Array(INSTANCE_INFO.words).fill(INSTANCE_INFO.type, 0, 1);
  const instance = new BigUint64Array(1);
  if (!vulkan || vulkan.vkCreateInstance(info, null, instance)) return false;
  const [count, devices] = [Uint32Array.of(MAX_DEVICES), new BigUint64Array(MAX_DEVICES)];
  if (vulkan.vkEnumeratePhysicalDevices(instance[0], count, devices) < 0) count[0] = 0;
  const types = Array.from(devices.subarray(0, count[0]), (device) => {
    const properties = new Uint32Array(DEVICE_PROPERTIES.words);
    vulkan.vkGetPhysicalDeviceProperties(device, properties);
    return properties[DEVICE_PROPERTIES.deviceType];
  });
  vulkan.vkDestroyInstance(instance[0], null);
  return types.some((type) => namedVulkanDevices() ?? VULKAN_GPU_TYPES.includes(type));
}

/** ggml takes the devices that this variable names, be they software or not, and no others. */
function namedVulkanDevices(): boolean | undefined {
  const names = Deno.env.get("GGML_VK_VISIBLE_DEVICES");
  return names === undefined ? undefined : /\d/.test(names);
}

function tryToOpen<const Functions extends Deno.ForeignLibraryInterface>(
  library: string,
  functions: Functions,
): Deno.DynamicLibrary<Functions>["symbols"] | undefined {
  try {
    return Deno.dlopen(library, functions).symbols;
  } catch {
    return undefined;
  }
}
