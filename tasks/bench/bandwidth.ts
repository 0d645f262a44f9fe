import { join } from "node:path";
import { InputError } from "../../lib/base/errors.ts";
import { outputOf } from "../../lib/base/subprocess.ts";
import { tempFolder } from "../../lib/base/testing.ts";
import { thisHost } from "../../lib/host/identity.ts";
import { profileHost } from "../../lib/host/profile.ts";
import { median } from "../../lib/math/stats.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import type { BandwidthResult } from "../../lib/site/benchmarks.ts";
import { benchCommand, publish, wholeNumber } from "../cli.ts";
import { STREAM_SOURCE } from "./bandwidth/stream.ts";

const STREAM_MIB = 512;

export default benchCommand(
  "bandwidth",
  "Hold the profile's read bandwidth against a native streaming read. Needs a C compiler",
  "bench bandwidth --out bandwidth.json",
)
  .option("--rounds <n>", "turns that each side takes", wholeNumber(), 9)
  .action(async (flags) => {
    const result = await benchBandwidth(flags.rounds);
    await publish(
      flags,
      result satisfies BandwidthResult,
      ({ bandwidth_gb_per_s, native_gb_per_s, ratio, profile_s }) =>
        `Profile ${bandwidth_gb_per_s} GB/s in ${profile_s} s, native ${native_gb_per_s} GB/s. ` +
        `Median ratio: ${ratio}`,
    );
  });

/** Takes the profile and a native streaming read in turns. Needs a C compiler: `CC`, or `cc`. */
async function benchBandwidth(rounds: number) {
  await using folder = await tempFolder();
  const [source, program] = ["stream.c", "stream"].map((name) => join(folder.path, name));
  await Deno.writeTextFile(source, STREAM_SOURCE);
  const tuning = Deno.build.arch === "x86_64" ? "-march=native" : "-mcpu=native";
  await run(Deno.env.get("CC") || "cc", ["-O3", tuning, "-pthread", source, "-o", program]);
  const rows = [];
  while (rows.length < rounds) {
    const startMs = performance.now();
    const { bandwidth_gb_per_s } = await profileHost();
    const profile_s = rounded((performance.now() - startMs) / 1000, 3);
    const native = Number(await run(program, [thisHost().threads, STREAM_MIB].map(String)));
    const ratio = rounded(bandwidth_gb_per_s / native, 3);
    rows.push({ bandwidth_gb_per_s, native_gb_per_s: native, ratio, profile_s });
  }
  return {
    bandwidth_gb_per_s: median(rows.map((row) => row.bandwidth_gb_per_s)),
    native_gb_per_s: median(rows.map((row) => row.native_gb_per_s)),
    ratio: median(rows.map((row) => row.ratio)),
    profile_s: median(rows.map((row) => row.profile_s)),
    rows,
  };
}

function run(program: string, args: string[]): Promise<string> {
  return outputOf(program, args, `${program} failed`).catch((error) => {
    if (!(error instanceof Deno.errors.NotFound)) throw error;
    throw new InputError(`Cannot find ${program}: install a C compiler, or name one in CC`);
  });
}
