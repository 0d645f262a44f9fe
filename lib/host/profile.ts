import { writeTextAtomically } from "../base/atomic.ts";
import { RequestChannel } from "../base/channel.ts";
import { homePath } from "../base/paths.ts";
import { type Host, thisHost, vectorFeatures } from "./identity.ts";
import type { HostLoad } from "./load.ts";

const PROFILE_FORMAT = 1;
/** A profile taken on a busy host is too low, so it serves only this long. */
const DISTURBED_LIFE_MS = 10 * 60_000;

export interface Speeds {
  /** Streaming reads from main memory. */
  bandwidth_gb_per_s: number;
  /** Matrix products in f32. */
  gflops: number;
  int8_gops: number;
}

/** With all usable threads, and with one. */
export interface HostSpeeds extends Speeds {
  threads: number;
  one_thread: Speeds;
}

export interface HostProfile extends Host, HostSpeeds {
  /** Of the whole machine, whatever this process may use. */
  logical_cpus: number;
  physical_cores: number;
  cache_bytes: Record<"l1d" | "l2" | "l3", number | null>;
  gpus: { vendor: string; model: string; memory_bytes: number | null }[];
  load: HostLoad;
  time: string;
}

export type ProbeRequest = { threads: number; cacheBytes: number };
export type Probed = Speeds & Pick<HostProfile, "one_thread" | "load">;

/** Measures this host, and keeps the result for `knownHost()`. */
export async function profileHost(): Promise<HostProfile> {
  const host = thisHost();
  const { default: system } = await import("systeminformation");
  const [cpu, graphics] = await Promise.all([system.cpu(), system.graphics()]);
  const size = (bytes: unknown) => Number(bytes) || null;
  await using child = new RequestChannel<ProbeRequest, Probed>(
    import.meta.resolve("./probes.ts"),
    "Cannot profile this host",
  );
  const profile: HostProfile = {
    ...host,
    features: host.features.length ? host.features : vectorFeatures(cpu.flags ?? ""),
    logical_cpus: cpu.cores,
    physical_cores: cpu.physicalCores,
    cache_bytes: { l1d: size(cpu.cache.l1d), l2: size(cpu.cache.l2), l3: size(cpu.cache.l3) },
    gpus: graphics.controllers.map(({ vendor, model, vram }) => (
      { vendor, model, memory_bytes: vram ? vram * 2 ** 20 : null }
    )),
    ...await child.ask({ threads: host.threads, cacheBytes: size(cpu.cache.l3) ?? 0 }),
    time: new Date().toISOString(),
  };
  // Only a cache: a read-only home must not stop an answer.
  await writeTextAtomically(cachePath(host), JSON.stringify(profile) + "\n").catch(() => {});
  return profile;
}

/** The last profile of this host, at once. Measures only if there is none. */
export async function knownHost(): Promise<HostProfile> {
  const host = thisHost();
  const kept: HostProfile | undefined = await Deno.readTextFile(cachePath(host))
    .then(JSON.parse).catch(() => undefined);
  if (kept?.key !== host.key || !kept.one_thread || !kept.load) return await profileHost();
  const expired = kept.load.busy && Date.now() - Date.parse(kept.time) > DISTURBED_LIFE_MS;
  return expired ? await profileHost() : { ...kept, memory_bytes: host.memory_bytes };
}

/** What `threads` threads reach: bandwidth grows until it saturates, and compute all the way. */
export function speedsWith(host: HostSpeeds, threads: number): Speeds {
  const used = Math.min(threads, host.threads);
  const share = host.threads === 1 ? 1 : (used - 1) / (host.threads - 1);
  const one = host.one_thread;
  return {
    bandwidth_gb_per_s: used === host.threads
      ? host.bandwidth_gb_per_s
      : Math.min(host.bandwidth_gb_per_s, used * one.bandwidth_gb_per_s),
    gflops: one.gflops + share * (host.gflops - one.gflops),
    int8_gops: one.int8_gops + share * (host.int8_gops - one.int8_gops),
  };
}

function cachePath(host: Host): string {
  return homePath("hosts", `${host.key}.v${PROFILE_FORMAT}.json`);
}
