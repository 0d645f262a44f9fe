import { Option } from "commander";
import { existsSync, readdirSync } from "node:fs";
import { basename } from "node:path";
import { InputError } from "../../lib/base/errors.ts";
import { homePath, userPath } from "../../lib/base/paths.ts";
import { formatBytes } from "../../lib/base/units.ts";
import type { MainJobResult } from "../../lib/site/benchmarks.ts";
import { benchCommand, keptParts, publish, saveResult, table, wholeNumber } from "../cli.ts";
import { timeRivals } from "./optimize/rivals.ts";
import { timedRun } from "./shared/timed_run.ts";

export default benchCommand(
  "optimize",
  "time the main job and its repeat; an empty LATHE_HOME stands for a new machine",
  "bench optimize -- --objective oes",
)
  .argument("[arguments...]", "for optimize, after --")
  .option(
    "--stock <file>",
    "then serve the choice beside this file, and llama-server (LLAMA_CPP_BIN)",
  )
  .option("--chats <n>", "for one client", wholeNumber(), 12)
  .option("--output-tokens <n>", "the most of each answer", wholeNumber(), 128)
  .addOption(new Option("--only <part>", "keep the rest of the --out file").choices(["rivals"]))
  .action(async (args, flags) => {
    const stock = flags.stock && userPath(flags.stock);
    if (stock && !existsSync(stock)) throw new InputError(`There is no file ${stock}`);
    const kept = await keptParts(flags) as Partial<MainJobResult>;
    if (flags.only && !(kept.result && stock)) {
      throw new InputError("--only rivals needs --stock, and the --out file of an earlier run");
    }
    // Saved at once, so that a server that fails does not cost the long run.
    const job = await saveResult(
      flags,
      flags.only ? kept as MainJobResult : await benchMainJob(args),
    );
    await publish(
      flags,
      { ...job, ...stock && { rivals: await timeRivals(stock, flags) } },
      describe,
    );
  });

function describe(job: MainJobResult): string {
  const { wall_s, repeat_wall_s, peak_memory_bytes: peak, result, rivals } = job;
  const rows = rivals?.rows.map((row) => [
    row.name,
    row.choice_tokens_per_s.toFixed(1),
    ...[row.over_stock, row.over_peer].map((ratio) => ratio?.toFixed(2) ?? ""),
  ]);
  return [
    `${wall_s} s${peak ? ` in ${formatBytes(peak)}` : ""}, and ${repeat_wall_s} s again`,
    ...result.reasons,
    ...rows ? [table([["", "tokens/s", "over the stock file", "over llama-server"], ...rows])] : [],
  ].join("\n");
}

/** Runs `lathe optimize` as a user would, twice. */
async function benchMainJob(args: string[]): Promise<MainJobResult> {
  const fresh = !existsSync(homePath()) || !readdirSync(homePath()).length;
  const [first, repeat] = [await timedRun("optimize", args), await timedRun("optimize", args)];
  const result = JSON.parse(
    first.stdout,
    (key, value) => value && (key === "path" || key === "report") ? basename(value) : value,
  );
  return {
    arguments: args,
    fresh,
    wall_s: first.seconds,
    repeat_wall_s: repeat.seconds,
    peak_memory_bytes: first.peakBytes || null,
    result,
  };
}
