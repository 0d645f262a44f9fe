import { benchCommand, publish, wholeNumber } from "../cli.ts";

export default benchCommand(
  "bandwidth",
  "Hold the profile's read bandwidth against a native streaming read. Needs a C compiler",
  "bench bandwidth --out bandwidth.json",
)
  .option("--rounds <n>", "turns that each side takes", wholeNumber(), 9)
  .action(async (flags) => {
    const { benchBandwidth } = await import("../../lib/bench/bandwidth.ts");
    const result = await benchBandwidth(flags.rounds);
    await publish(
      flags,
      result,
      ({ bandwidth_gb_per_s, native_gb_per_s, ratio, profile_s }) =>
        `Profile ${bandwidth_gb_per_s} GB/s in ${profile_s} s, native ${native_gb_per_s} GB/s. ` +
        `Median ratio: ${ratio}`,
    );
  });
