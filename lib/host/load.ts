import { cpus } from "node:os";
import process from "node:process";
import { allowedCpus, cgroupFolders, field, read } from "./limits.ts";

/** What else went on while something was timed. */
export interface HostLoad {
  /** CPUs' worth of time that went to other processes, or to the hypervisor. */
  other_cpus: number;
  /** Other work was enough to slow the timed threads. */
  busy: boolean;
  /** A CPU quota or heat held the timed threads back. */
  throttled: boolean;
}

/** Running totals. Only their differences mean anything. */
export interface Counters {
  wallMs: number;
  cpuCount: number;
  /** Summed over the CPUs that this process may use. */
  busyMs: number;
  ownMs: number;
  throttledMs: number;
  heatEvents: number;
}

/** The kernel counts CPU time in ticks of this length, so a shorter span proves nothing. */
const TICK_MS = 10;

export function ownCpuMs(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

export function ownPeakMemoryBytes(): number {
  // On Linux, getrusage would report the parent's peak if that is higher.
  return 1024 * (field(read("/proc/self/status"), "VmHWM:") ?? process.resourceUsage().maxRSS);
}

/** Call the result when the timed work ends, with the CPU time that its child processes took. */
export function watchLoad(): (threads: number, childrenMs?: number) => HostLoad {
  const before = counters();
  return (threads, childrenMs = 0) => {
    const after = counters();
    return loadBetween(before, { ...after, ownMs: after.ownMs + childrenMs }, threads);
  };
}

export function loadBetween(before: Counters, after: Counters, threads: number): HostLoad {
  const grown = (name: keyof Counters) => after[name] - before[name];
  const wallMs = Math.max(TICK_MS, grown("wallMs"));
  const otherMs = grown("busyMs") - grown("ownMs") - 2 * TICK_MS * after.cpuCount;
  const other = Math.max(0, otherMs / wallMs);
  const spare = Math.max(0, after.cpuCount - threads);
  return {
    other_cpus: Math.round(other * 100) / 100,
    // Work on spare cores takes no time from ours, but much of it does take memory bandwidth.
    busy: other > Math.min(spare + 0.1 * threads, 0.3 * after.cpuCount),
    throttled: grown("throttledMs") > 0.05 * wallMs || grown("heatEvents") > 0,
  };
}

/** The words for a warning, if the load calls for one. */
export function describeLoad({ other_cpus, busy, throttled }: HostLoad): string | undefined {
  if (throttled) return "the CPU was throttled, by its quota or by heat";
  if (busy) return `the host was busy: other work took ${other_cpus} CPUs`;
}

function counters(): Counters {
  const sum = (values: (number | undefined)[]) => values.reduce<number>((a, b) => a + (b || 0), 0);
  const allowed = allowedCpus();
  const stat = read("/proc/stat") ?? "";
  const busyMs = allowed?.map((cpu) => {
    const ticks = new RegExp(`^cpu${cpu} (.*)`, "m").exec(stat)?.[1].split(" ").map(Number) ?? [];
    const [user, nice, system, _idle, _ioWait, irq, softIrq, stolen] = ticks;
    return TICK_MS * sum([user, nice, system, irq, softIrq, stolen]);
  }) ?? cpus().map(({ times }) => times.user + times.nice + times.sys + times.irq);
  const heat = (cpu: number) =>
    Number(read(`/sys/devices/system/cpu/cpu${cpu}/thermal_throttle/core_throttle_count`));
  return {
    wallMs: performance.now(),
    cpuCount: busyMs.length,
    busyMs: sum(busyMs),
    ownMs: ownCpuMs(),
    throttledMs: sum(
      cgroupFolders("cpu").map((folder) => read(folder, "cpu.stat")).map((text) =>
        (field(text, "throttled_usec") ?? 0) / 1e3 + (field(text, "throttled_time") ?? 0) / 1e6
      ),
    ),
    heatEvents: sum(allowed?.map(heat) ?? []),
  };
}
