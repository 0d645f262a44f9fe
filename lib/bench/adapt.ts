import { InputError } from "../base/errors.ts";
import type { Variant } from "../variant/variant.ts";
import { type Host, thisHost } from "../host/identity.ts";
import { allowedCpus } from "../host/limits.ts";
import { rounded } from "../measure/footprint.ts";
import { lastChoice } from "../optimize/choice.ts";
import type { Change } from "../server/adapt_loop.ts";
import { startServer, streamed } from "./serving_client.ts";

const OUTPUT_TOKENS = 16;
const CALM_S = 3;

export interface AdaptResult {
  format: 1;
  hardware: Host;
  calm_s: number;
  busy_s: number;
  rows: (Served & {
    fixed: Run;
    adapting: Run;
    /** Adapting over fixed, in the last third of the busy time. */
    speedup: number;
  })[];
}

interface Served {
  model: string;
  runtime: string;
  precision: string;
  /** The limit on latency of a choice. */
  limit_ms?: number;
}

type Case = Served & { args: string[] };

interface Run {
  calm_tokens_per_s: number;
  settled_tokens_per_s: number;
  requests: number;
  dropped: number;
  /** Times are from the start of the busy process. */
  changes: (Omit<Change, "time"> & { at_s: number })[];
  timeline: { at_s: number; tokens_per_s: number }[];
}

/** One client asks without pause, and partway through another process starts to hog one core. */
export async function benchAdapt(
  variants: Variant[],
  busyS: number,
  withChoice = false,
): Promise<AdaptResult> {
  const cpus = allowedCpus() ?? [];
  if (cpus.length < 2) throw new InputError("This benchmark needs Linux, taskset and two cores");
  const cases: Case[] = variants.map((variant) => ({ ...variant, args: [variant.path] }));
  if (withChoice) cases.push(await choiceCase());
  const rows = [];
  for (const { args, model, runtime, precision, limit_ms } of cases) {
    const fixed = await run(args, cpus[0], busyS);
    const adapting = await run([...args, "--adapt"], cpus[0], busyS);
    const speedup = rounded(adapting.settled_tokens_per_s / fixed.settled_tokens_per_s);
    rows.push({ model, runtime, precision, limit_ms, fixed, adapting, speedup });
  }
  return { format: 1, hardware: thisHost(), calm_s: CALM_S, busy_s: busyS, rows };
}

/** Only a choice has a frontier to move along. */
async function choiceCase(): Promise<Case> {
  const result = await lastChoice();
  const limit_ms = result?.limits.max_latency_ms;
  if (!result?.choice || !limit_ms) {
    throw new InputError("--choice needs a run of `lathe optimize --max-latency-ms N` first");
  }
  return { ...result.choice, limit_ms, args: [] };
}

async function run(args: string[], cpu: number, busyS: number): Promise<Run> {
  await using server = await startServer([...args, "--no-speculation"]);
  const body = {
    prompt: "Once upon a time",
    max_tokens: OUTPUT_TOKENS,
    ignore_eos: true,
    top_k: 40,
  };
  const zeroMs = Date.now() + 1000 * CALM_S;
  const nowS = () => (Date.now() - zeroMs) / 1000;
  const done: { atS: number; ms: number }[] = [];
  let dropped = 0;
  const askUntil = async (endS: number) => {
    while (nowS() < endS) {
      const answer = await streamed(server.url, body).catch(() => undefined);
      if (answer?.tokens === OUTPUT_TOKENS) done.push({ atS: nowS(), ms: answer.totalMs });
      else dropped++;
    }
  };
  await askUntil(0);
  const spin = `for (const end = Date.now() + ${1000 * (busyS + 30)}; Date.now() < end;);`;
  await using _hog = new Deno.Command("taskset", {
    args: ["-c", `${cpu}`, Deno.execPath(), "eval", "--no-config", spin],
  }).spawn();
  await askUntil(busyS);

  const { changes } = await (await fetch(`${server.url}/policy`)).json() as { changes: Change[] };
  const speed = (some: typeof done) =>
    rounded(1000 * OUTPUT_TOKENS * some.length / some.reduce((sum, { ms }) => sum + ms, 0));
  return {
    calm_tokens_per_s: speed(done.filter(({ atS }) => atS < 0)),
    settled_tokens_per_s: speed(done.filter(({ atS }) => atS > busyS * 2 / 3)),
    requests: done.length + dropped,
    dropped,
    changes: changes.map(({ time, ...change }) => (
      { at_s: (Date.parse(time) - zeroMs) / 1000, ...change }
    )),
    timeline: [...Map.groupBy(done, ({ atS }) => Math.ceil(atS))]
      .map(([at_s, some]) => ({ at_s, tokens_per_s: speed(some) })),
  };
}
