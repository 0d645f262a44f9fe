import { counted, formatBytes } from "../base/units.ts";
import type { HostProfile } from "../host/profile.ts";
import type { Row } from "../measure/rows.ts";
import type { Chart } from "./chart.ts";
import { bars } from "./plots.ts";
import { facts, type Table } from "./table.ts";

/** A stored row holds only part of a profile. */
export type Profile = Row["host"] & Partial<HostProfile>;

export function describeHost(host: Pick<Profile, "cpu" | "threads" | "memory_bytes">): string {
  return `${host.cpu}, ${counted(host.threads, "thread")}, ${formatBytes(host.memory_bytes)}`;
}

export function hostTable(host: Profile, title = "Host"): Table {
  return facts(title, {
    "Processor": host.cpu,
    "System": `${host.os} on ${host.arch}`,
    "Vector extensions": host.features.join(" ") || null,
    "Usable threads": host.threads,
    "CPU quota": host.cpu_quota,
    "Usable memory": formatBytes(host.memory_bytes),
    "Last-level cache": host.cache_bytes?.l3 ? formatBytes(host.cache_bytes.l3) : null,
    "GPUs": host.gpus && (host.gpus.map(({ model }) => model).join(", ") || "none"),
    "Read bandwidth (GB/s)": host.bandwidth_gb_per_s,
    "f32 products (GFLOP/s)": host.gflops,
    "int8 products (GOP/s)": host.int8_gops,
    "Versions": Object.entries(host.versions).map((pair) => pair.join(" ")).join(", "),
    "Note": host.load?.busy ? "Other programs were running, so the speeds are too low" : null,
  });
}

export function computeChart(host: Profile): Chart {
  const sides = [
    [1, host.one_thread] as const,
    ...host.threads > 1 ? [[host.threads, host] as const] : [],
  ];
  return bars(
    "Matrix products",
    "Billions of operations a second",
    sides.flatMap(([threads, { gflops, int8_gops }]) => [
      { label: "f32", series: counted(threads, "thread"), value: gflops },
      { label: "int8", series: counted(threads, "thread"), value: int8_gops },
    ]),
  );
}
