import { join } from "node:path";
import { InputError } from "../base/errors.ts";
import { thisHost } from "../host/identity.ts";
import { profileHost } from "../host/profile.ts";
import { median } from "../math/stats.ts";
import { rounded } from "../measure/footprint.ts";
import { STREAM_SOURCE } from "./bandwidth_stream.ts";

const STREAM_MIB = 512;

/** Takes the profile and a native streaming read in turns. Needs a C compiler: `CC`, or `cc`. */
export async function benchBandwidth(rounds: number) {
  const hardware = thisHost();
  const folder = await Deno.makeTempDir({ prefix: "lathe-" });
  try {
    const [source, program] = [join(folder, "stream.c"), join(folder, "stream")];
    await Deno.writeTextFile(source, STREAM_SOURCE);
    const tuning = Deno.build.arch === "x86_64" ? "-march=native" : "-mcpu=native";
    await run(Deno.env.get("CC") || "cc", ["-O3", tuning, "-pthread", source, "-o", program]);
    const rows = [];
    while (rows.length < rounds) {
      const startMs = performance.now();
      const { bandwidth_gb_per_s } = await profileHost();
      const profile_s = rounded((performance.now() - startMs) / 1000, 3);
      const native = Number(await run(program, [hardware.threads, STREAM_MIB].map(String)));
      const ratio = rounded(bandwidth_gb_per_s / native, 3);
      rows.push({ bandwidth_gb_per_s, native_gb_per_s: native, ratio, profile_s });
    }
    return {
      format: 1,
      hardware,
      bandwidth_gb_per_s: median(rows.map((row) => row.bandwidth_gb_per_s)),
      native_gb_per_s: median(rows.map((row) => row.native_gb_per_s)),
      ratio: median(rows.map((row) => row.ratio)),
      profile_s: median(rows.map((row) => row.profile_s)),
      rows,
    };
  } finally {
    await Deno.remove(folder, { recursive: true });
  }
}

async function run(program: string, args: string[]): Promise<string> {
  try {
    const { success, stdout, stderr } = await new Deno.Command(program, { args }).output();
    if (success) return new TextDecoder().decode(stdout);
    throw new Error(`${program} failed: ${new TextDecoder().decode(stderr).split("\n")[0]}`);
  } catch (error) {
    if (!(error instanceof Deno.errors.NotFound)) throw error;
    throw new InputError(`Cannot find ${program}: install a C compiler, or name one in CC`);
  }
}
