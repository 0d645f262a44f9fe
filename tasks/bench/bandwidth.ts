import { writeTextAtomically } from "../../lib/base/atomic.ts";
import { userPath } from "../../lib/base/paths.ts";
import { command, print, wholeNumber } from "../cli.ts";

export default command(
  "bandwidth",
  "Hold the profile's read bandwidth against a native streaming read. Needs a C compiler",
  "bench bandwidth --out bandwidth.json",
)
  .option("--rounds <n>", "turns that each side takes", wholeNumber(), 9)
  .option("--out <file>", "also write the result there as JSON")
  .action(async (flags) => {
    const { benchBandwidth } = await import("../../lib/bench/bandwidth.ts");
    const result = await benchBandwidth(flags.rounds);
    if (flags.out) {
      await writeTextAtomically(userPath(flags.out), JSON.stringify(result, null, 2) + "\n");
    }
    print(
      flags,
      result,
      ({ bandwidth_gb_per_s, native_gb_per_s, ratio, profile_s }) =>
        `Profile ${bandwidth_gb_per_s} GB/s in ${profile_s} s, native ${native_gb_per_s} GB/s. ` +
        `Median ratio: ${ratio}`,
    );
  });
