import { InputError } from "../../lib/base/errors.ts";
import { allowedCpus } from "../../lib/host/limits.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import { lastChoice } from "../../lib/optimize/choice.ts";
import type { Change } from "../../lib/server/adapt_loop.ts";
import type { AdaptResult, AdaptRun, Served } from "../../lib/site/benchmarks.ts";
import type { Variant } from "../../lib/variant/variant.ts";
import { benchCommand, publish, recordTable, wholeNumber } from "../cli.ts";
import { startServer, streamed } from "./shared/serving_client.ts";
import { variantsToServe } from "./shared/serving_variants.ts";

const OUTPUT_TOKENS = 16;
const CALM_S = 3;

type Case = Served & { args: string[] };

export default benchCommand(
  "adapt",
  "Compare serve --adapt with a fixed server while another process hogs a core",
  "bench adapt --out adapt.json",
)
  .argument("[targets...]", "what to serve (default: DistilGPT-2 in q4 on both runtimes)")
  .option("--choice", "also serve the last choice, which may move to another variant")
  .option("--busy-s <n>", "how long the core is hogged", wholeNumber(3, 600), 15)
  .action(async (targets: string[], flags) => {
    const result = await benchAdapt(await variantsToServe(targets), flags.busyS, flags.choice);
    await publish(flags, result, ({ rows }) =>
      recordTable(rows.map((row) => ({
        served: `${row.runtime} ${row.precision}`,
        "fixed tokens/s": row.fixed.settled_tokens_per_s,
        adapting: row.adapting.settled_tokens_per_s,
        ratio: row.speedup,
        changes: row.adapting.changes.length,
        dropped: row.adapting.dropped,
      }))));
  });

/** One client asks without pause, and partway through another process starts to hog one core. */
async function benchAdapt(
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
  return { calm_s: CALM_S, busy_s: busyS, rows };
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

async function run(args: string[], cpu: number, busyS: number): Promise<AdaptRun> {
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
