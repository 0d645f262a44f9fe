import { warn } from "../lib/base/progress.ts";
import { formatBytes } from "../lib/base/units.ts";
import { listGpus } from "../lib/runtimes/gpu/channel.ts";
import type { Gpu } from "../lib/runtimes/llama_cpp/gpus.ts";
import { CompilerError } from "../lib/host/c_compiler.ts";
import { describeLoad } from "../lib/host/load.ts";
import { type HostProfile, profileHost, type Speeds } from "../lib/host/profile.ts";
import type { KernelChoice } from "../lib/runtimes/native/choice.ts";
import { kernelChoice } from "../lib/runtimes/native/library.ts";
import { command, print, table } from "./cli.ts";

export default command("profile", "Show what this machine is, and measure its speed", "profile")
  .action(async (flags) => {
    const profile = await profileHost();
    const disturbance = describeLoad(profile.load);
    if (disturbance) warn(`${disturbance}, so these speeds are too low`);
    // A card may lack its driver, so llama.cpp is asked too.
    const usable_gpus = await listGpus();
    const kernels = await kernelChoice().catch((error) => {
      if (!(error instanceof CompilerError)) throw error;
      return { missing: error.message };
    });
    print(flags, { ...profile, usable_gpus, kernels }, asText);
  });

type Kernels = KernelChoice | { missing: string };

function kernelRows(kernels: Kernels): string[][] {
  if ("missing" in kernels) return [["Engine's kernels", `none, since ${kernels.missing}`]];
  return [
    ["Engine's kernels", kernels.path],
    ...kernels.trials.map(({ path, failure, gops, run_tokens }) => [
      `  ${path}`,
      failure
        ? `failed its check: ${failure}`
        : `right, ${gops} GOP/s on one thread at ${run_tokens} tokens a tile`,
    ]),
  ];
}

function asText(host: HostProfile & { usable_gpus: Gpu[]; kernels: Kernels }): string {
  const sized = (name: string, bytes: number | null) =>
    bytes ? `${name} ${formatBytes(bytes)}` : name;
  const speed = (name: keyof Speeds, unit: string) =>
    `${host[name]} ${unit}` + (host.threads > 1 ? ` (one thread: ${host.one_thread[name]})` : "");
  const caches = Object.entries(host.cache_bytes).filter(([, bytes]) => bytes);
  const quota = host.cpu_quota ? `, a quota of ${host.cpu_quota}` : "";
  return table([
    ["CPU", host.cpu],
    ["Extensions", host.features.join(" ") || "unknown"],
    ["Caches", caches.map(([name, bytes]) => sized(name, bytes)).join(", ") || "unknown"],
    ["Threads", `${host.threads} usable (${host.physical_cores} cores${quota})`],
    ["Memory", `${formatBytes(host.memory_bytes)} usable`],
    ["GPUs", host.gpus.map((gpu) => sized(gpu.model, gpu.memory_bytes)).join(", ") || "none"],
    ...host.usable_gpus.map((gpu) => [
      `  on ${gpu.backend}`,
      `${gpu.name}, ${formatBytes(gpu.free_memory_bytes)} free`,
    ]),
    ["Read bandwidth", speed("bandwidth_gb_per_s", "GB/s")],
    ["f32 compute", speed("gflops", "GFLOP/s")],
    ["int8 compute", speed("int8_gops", "GOP/s")],
    ...kernelRows(host.kernels),
  ], 2);
}
