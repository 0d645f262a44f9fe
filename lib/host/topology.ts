// The CPUs that this process may use: their cores, kinds and memory nodes. `root` is as in limits.ts.
import { allowedCpus, expand, read } from "./limits.ts";

export interface Cpu {
  id: number;
  /** The same for all CPUs that share a physical core. */
  core: string;
  isEfficient: boolean;
  node: number;
}

/** On Arm, a core with less than this share of the largest one's capacity is an efficiency core. */
const EFFICIENT_CAPACITY = 0.6;

/** Empty but on Linux. */
export function usableCpus(root = "/"): Cpu[] {
  const ids = allowedCpus(root) ?? [];
  const listed = (path: string) => expand(read(root, "sys/devices", path) ?? "");
  const about = (id: number, file: string) => read(root, `sys/devices/system/cpu/cpu${id}`, file);
  const nodes = listed("system/node/has_memory")
    .map((node) => ({ node, cpus: listed(`system/node/node${node}/cpulist`) }));
  const atoms = listed("cpu_atom/cpus");
  const capacities = ids.map((id) => Number(about(id, "cpu_capacity") ?? 1));
  return ids.map((id, at) => ({
    id,
    core: about(id, "topology/thread_siblings_list") ?? `${id}`,
    isEfficient: atoms.includes(id) ||
      capacities[at] < EFFICIENT_CAPACITY * Math.max(...capacities),
    node: (nodes.find(({ cpus }) => cpus.includes(id)) ?? nodes[0])?.node ?? 0,
  }));
}

export interface Placement {
  /** For each thread: the CPUs that it may run on. Empty where the system is left to choose. */
  cpus: number[][];
  /** For each thread that decodes, in rising order. Empty where one node holds them all. */
  nodes: number[];
}

/**
 * Performance cores are taken first, then efficiency cores, and the CPUs that share a core last. A
 * thread is bound to its node and its kind of core, and never to one CPU, which another may want.
 *
 * @param threads Those that decode. They are the first of `allThreads`.
 */
export function placeThreads(threads: number, allThreads: number, cpus: Cpu[]): Placement {
  if (allThreads > cpus.length) return { cpus: [], nodes: [] };
  const turnIn = (cpu: Cpu, alike: (other: Cpu) => boolean) => cpus.filter(alike).indexOf(cpu);
  const ranked = cpus.map((cpu) => ({
    ...cpu,
    sibling: turnIn(cpu, ({ core }) => core === cpu.core),
    turn: turnIn(cpu, ({ node }) => node === cpu.node),
  })).sort((a, b) => a.sibling - b.sibling || +a.isEfficient - +b.isEfficient || a.turn - b.turn);
  const cores = Map.groupBy(ranked.filter(({ sibling }) => !sibling), ({ node }) => node);
  const spansNodes = cores.size > 1 && [...cores.values()].every(({ length }) => length < threads);
  // Neighbouring threads read neighbouring rows, so those of a node go together.
  const decoding = ranked.slice(0, threads).sort((a, b) => a.node - b.node);
  const sets = [...decoding, ...ranked.slice(threads, allThreads)].map((own) =>
    cpus.filter(({ node, isEfficient }) =>
      isEfficient === own.isEfficient && (!spansNodes || node === own.node)
    ).map(({ id }) => id)
  );
  return {
    cpus: sets.every(({ length }) => length === cpus.length) ? [] : sets,
    nodes: spansNodes ? decoding.map(({ node }) => node) : [],
  };
}
