import { formatPercent } from "../../lib/base/units.ts";
import { benchCommand, publish, table, wholeNumber } from "../cli.ts";

const DEFAULT_MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"];

export default benchCommand(
  "peers",
  "Time what optimize chooses beside llama.cpp (LLAMA_CPP_BIN) and PyTorch (LATHE_PYTHON)",
  "bench peers --model distilbert/distilgpt2 --out peers.json",
)
  .option("--model <models...>", "Hub ids or checkpoint folders", DEFAULT_MODELS)
  .option("--rounds <n>", "turns that each side takes", wholeNumber(), 5)
  // As the default benchmark, it is handed the name of any that does not exist.
  .allowExcessArguments()
  .action(async (flags, command) => {
    if (command.args.length) command.parent.unknownCommand();
    const { benchPeers } = await import("../../lib/bench/peers.ts");
    await publish(
      flags,
      await benchPeers(flags.model, flags.rounds),
      ({ models }) =>
        models.map(({ model, choice, kl, peer_kl, rows, missing }) =>
          [
            `${model}: ${choice}, with a KL of ${kl} (Q4_0: ${peer_kl ?? "missing"})`,
            table([
              ["test", "contender", "tokens/s", "range", "of bandwidth", "Lathe's lead", "range"],
              ...rows.map((row) => [
                row.test,
                row.contender,
                row.tokens_per_s.toFixed(0),
                row.tokens_per_s_range.join(" to "),
                formatPercent(row.bandwidth_share, 0),
                `${row.ratio.toFixed(2)}x`,
                row.ratio_range.join(" to "),
              ]),
            ], 2),
            ...Object.entries(missing).map(([name, reason]) => `${name} is missing: ${reason}`),
          ].join("\n")
        ).join("\n\n"),
    );
  });
