import { warn } from "../lib/base/progress.ts";
import { formatBytes } from "../lib/base/units.ts";
import { describeLoad } from "../lib/host/load.ts";
import { type HostProfile, profileHost, type Speeds } from "../lib/host/profile.ts";
import { command, print, table } from "./cli.ts";

export default command("profile", "Show what this machine is, and measure its speed", "profile")
  .action(async (flags) => {
    const profile = await profileHost();
    const disturbance = describeLoad(profile.load);
    if (disturbance) warn(`${disturbance}, so these speeds are too low`);
    print(flags, profile, asText);
  });

function asText(host: HostProfile): string {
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
    ["Read bandwidth", speed("bandwidth_gb_per_s", "GB/s")],
    ["f32 compute", speed("gflops", "GFLOP/s")],
    ["int8 compute", speed("int8_gops", "GOP/s")],
  ], 2);
}
