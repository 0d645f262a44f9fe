import { describeHost, type Profile } from "../report/host.ts";
import { type Block, notMeasured, source } from "../report/markup.ts";
import type { Section } from "../report/page.ts";
import { benchmark, type Evidence } from "./evidence.ts";

/** One page of the reports. */
export interface Topic {
  name: string;
  label: string;
  /** What the page answers. */
  question: string;
  /** It has nothing to show of a user's own measurements. */
  shippedOnly?: true;
  sections(evidence: Evidence): Section[] | Promise<Section[]>;
}

/** A section on one benchmark, which names its command and hardware, or says that it was not run. */
export function benchmarkSection<T>(
  evidence: Evidence,
  name: string,
  title: string,
  blocks: (result: T) => Block[],
): Section[] {
  if (!evidence.benchmarks) return [];
  const result = benchmark<T & { hardware?: Profile }>(evidence, name);
  const command = `lathe bench ${name}`;
  if (!result) return [{ title, blocks: [notMeasured(command)] }];
  const where = result.hardware ? `on ${describeHost(result.hardware)}` : "";
  return [{ title, blocks: [...blocks(result), source(command, where)] }];
}
