import { existsSync, readFileSync } from "node:fs";
import { availableParallelism, freemem, totalmem } from "node:os";
import { join } from "node:path";

// Every function reads the limits afresh, since they can change under a running process.
// `root` stands for the root of a Linux file system, so that tests can describe other hosts.

/** The least of the CPU quota, the affinity mask and the physical cores. */
export function usableThreads(root = "/"): number {
  const cpus = allowedCpus(root);
  const cores = cpus ? coresAmong(cpus, root) : Math.min(availableParallelism(), physicalCores());
  // Rounded down: a thread that the kernel throttles stalls all the others at each barrier.
  return Math.max(1, Math.floor(Math.min(cores, cpuQuota(root))));
}

/** For work that is bound by arithmetic, where efficiency cores and shared cores help too. */
export function promptThreads(root = "/"): number {
  const cpus = allowedCpus(root)?.length ?? availableParallelism();
  return Math.max(1, Math.floor(Math.min(cpus, cpuQuota(root))));
}

/** All the memory that this process may have: the machine's, or its container's limit. */
export function usableMemoryBytes(root = "/"): number {
  return Math.min(totalmem(), ...cgroupFolders("memory", root).map(memoryLimitBytes));
}

/** What could be allocated now without swapping. File cache that can be dropped counts as free. */
export function availableMemoryBytes(root = "/"): number {
  const room = cgroupFolders("memory", root).map((folder) => {
    const used = Number(read(folder, "memory.current") ?? read(folder, "memory.usage_in_bytes"));
    const stat = read(folder, "memory.stat");
    const cached = ["active_file", "inactive_file"].reduce(
      (sum, name) => sum + (field(stat, `total_${name}`) ?? field(stat, name) ?? 0),
      0,
    );
    return memoryLimitBytes(folder) - Math.max(0, (used || 0) - cached);
  });
  const freeKib = field(read(root, "proc/meminfo"), "MemAvailable:");
  return Math.max(0, Math.min(freeKib === undefined ? freemem() : freeKib * 1024, ...room));
}

/** The CPUs' worth of time that this process's cgroups allow. Infinity without a quota. */
export function cpuQuota(root = "/"): number {
  return Math.min(
    ...cgroupFolders("cpu", root).map((folder) => {
      const [quotaUs, periodUs] = read(folder, "cpu.max")?.split(" ") ??
        [read(folder, "cpu.cfs_quota_us"), read(folder, "cpu.cfs_period_us")];
      return Number(quotaUs) > 0 ? Number(quotaUs) / Number(periodUs) : Infinity;
    }),
  );
}

/** The numbers of the logical CPUs in the affinity mask. Linux only. */
export function allowedCpus(root = "/"): number[] | undefined {
  const list = /^Cpus_allowed_list:\s*(\S+)/m.exec(read(root, "proc/self/status") ?? "")?.[1];
  if (!list) return undefined;
  // The mask of a virtual machine also lists CPUs that could be plugged in later.
  const online = read(root, "sys/devices/system/cpu/online");
  const isOnline = online ? new Set(expand(online)) : undefined;
  return expand(list).filter((cpu) => isOnline?.has(cpu) ?? true);
}

/** This process's cgroup and all above it, since a limit on any of them binds. */
export function cgroupFolders(controller: "cpu" | "memory", root = "/"): string[] {
  const entries = (read(root, "proc/self/cgroup") ?? "").split("\n").map((line) => line.split(":"));
  const v1 = entries.find(([, controllers]) => controllers?.split(",").includes(controller));
  const entry = v1 ?? entries.find(([id]) => id === "0");
  if (!entry) return [];
  const mount = join(root, "sys/fs/cgroup", v1 ? controller : "");
  const parts = entry.slice(2).join(":").split("/").filter(Boolean);
  return Array.from({ length: parts.length + 1 }, (_, n) => join(mount, ...parts.slice(0, n)))
    .filter((folder) => existsSync(folder));
}

/** The text of a kernel file, if this system has it. */
export function read(...path: string[]): string | undefined {
  try {
    return readFileSync(join(...path), "utf8").trim();
  } catch {
    return undefined;
  }
}

/** The number after `name` in a kernel file of names and values. */
export function field(text: string | undefined, name: string): number | undefined {
  const value = new RegExp(`^${name}\\s+(\\d+)`, "m").exec(text ?? "")?.[1];
  return value === undefined ? undefined : Number(value);
}

function memoryLimitBytes(folder: string): number {
  const limits = ["memory.max", "memory.high", "memory.limit_in_bytes"];
  return Math.min(...limits.map((name) => Number(read(folder, name)) || Infinity));
}

/** The numbers in a list such as "0-3,8". */
export function expand(list: string): number[] {
  return list.split(",").filter(Boolean).flatMap((range) => {
    const [first, last = first] = range.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
  });
}

function coresAmong(cpus: number[], root: string): number {
  const siblings = (cpu: number) =>
    read(root, `sys/devices/system/cpu/cpu${cpu}/topology/thread_siblings_list`) ?? cpu;
  return new Set(cpus.map(siblings)).size;
}

const CORE_QUERIES: Record<string, string[]> = {
  // Performance cores only, where there are two kinds: a step waits for its slowest thread.
  darwin: ["sysctl", "-in", "hw.perflevel0.physicalcpu", "hw.physicalcpu"],
  windows: [
    "powershell",
    "-NoProfile",
    "-Command",
    "(Get-CimInstance Win32_Processor | Measure-Object NumberOfCores -Sum).Sum",
  ],
};
let knownCores: number | undefined;

function physicalCores(): number {
  if (knownCores !== undefined) return knownCores;
  try {
    const [program, ...args] = CORE_QUERIES[Deno.build.os];
    const { stdout } = new Deno.Command(program, { args }).outputSync();
    return knownCores = parseInt(new TextDecoder().decode(stdout)) || Infinity;
  } catch {
    return knownCores = Infinity;
  }
}
