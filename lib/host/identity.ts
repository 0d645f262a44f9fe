import { cpus } from "node:os";
import { digest } from "../base/files.ts";
import { pinnedVersion } from "../base/packages.ts";
import { cpuQuota, read, usableMemoryBytes, usableThreads } from "./limits.ts";

/** All that decides whether a stored timing applies here. It names no machine and no user. */
export interface Host {
  /** A digest of the other fields. */
  key: string;
  cpu: string;
  os: string;
  arch: string;
  /** The vector extensions that the runtimes choose kernels by. Empty except on Linux. */
  features: string[];
  threads: number;
  cpu_quota: number | null;
  memory_bytes: number;
  versions: Record<string, string>;
}

const VECTOR_FEATURE = /^(sse4|avx|amx|fma$|f16c$|neon$|asimd|sve|sme$|i8mm$|bf16$)/;

export function vectorFeatures(flags: string): string[] {
  return flags.toLowerCase().split(/\s+/).filter((flag) => VECTOR_FEATURE.test(flag)).sort();
}

/** Takes about a millisecond, and follows limits that change. */
export function thisHost(): Host {
  const info = read("/proc/cpuinfo") ?? "";
  const value = (name: string) => new RegExp(`^(?:${name})\\s*: (.*)`, "m").exec(info)?.[1];
  // Virtual machines give one name to several generations of a processor.
  const generation = [value("cpu family|CPU implementer"), value("model|CPU part")];
  const name = (value("model name") ?? cpus()[0]?.model ?? "unknown").trim();
  const quota = cpuQuota();
  const host = {
    cpu: generation[0] ? `${name} (family ${generation[0]}, model ${generation[1]})` : name,
    os: Deno.build.os,
    arch: Deno.build.arch,
    features: vectorFeatures(value("flags|Features") ?? ""),
    threads: usableThreads(),
    cpu_quota: quota < Infinity ? quota : null,
    memory_bytes: usableMemoryBytes(),
    versions: {
      deno: Deno.version.deno,
      onnxruntime_node: pinnedVersion("onnxruntime-node"),
      node_llama_cpp: pinnedVersion("node-llama-cpp"),
    },
  };
  // The total that the kernel reports moves by a few pages from one boot to the next.
  const roughMemory = Math.round(4 * Math.log2(host.memory_bytes));
  return { key: digest({ ...host, memory_bytes: roughMemory }), ...host };
}
