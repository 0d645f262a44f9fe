import { InputError } from "../../lib/base/errors.ts";
import { formatPercent } from "../../lib/base/units.ts";
import { usableThreads } from "../../lib/host/limits.ts";
import { benchCommand, publish, table, wholeNumber } from "../cli.ts";

const DEFAULT_MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"];

export default benchCommand(
  "decode",
  "Time Lathe's llama.cpp engine against llama-bench, which LLAMA_CPP_BIN must hold",
  "bench decode model-Q4_0.gguf --out decode.json",
)
  .argument("[files...]", "GGUF files (default: GPT-2 and SmolLM2-135M-Instruct in q4)")
  .option("--threads <n>", "threads for both sides", wholeNumber(), usableThreads())
  .option("--rounds <n>", "turns that each side takes", wholeNumber(), 9)
  .action(async (files: string[], flags) => {
    const { benchDecode } = await import("../../lib/bench/decode.ts");
    const { llamaTool } = await import("../../lib/bench/llama_tools.ts");
    const { compile } = await import("../../lib/variant/compile.ts");
    const { resolveTarget } = await import("../../lib/variant/target.ts");
    const { isGgufTarget } = await import("../../lib/runtimes/gguf/source.ts");
    if (!llamaTool("llama-bench")) {
      throw new InputError("Set LLAMA_CPP_BIN to a folder that holds llama-bench");
    }
    const variants = [];
    for (const file of files) {
      if (!isGgufTarget(file)) throw new InputError(`${file} is not a GGUF file`);
      variants.push(await resolveTarget(file));
    }
    for (const model of files.length ? [] : DEFAULT_MODELS) {
      variants.push(await compile(model, { runtime: "gguf", precision: "q4", method: "nearest" }));
    }
    const { threads, rounds } = flags;
    const result = await benchDecode(variants, { threads, rounds });
    await publish(flags, result, ({ rows }) =>
      table([
        ["model", "context", "flash", "Lathe tokens/s", "llama-bench", "ratio", "on a thread"],
        ...rows.map((row) => [
          `${row.model} ${row.precision}`,
          `${row.context_tokens}`,
          row.flash_attention ? "on" : "off",
          row.lathe_tokens_per_s.toFixed(1),
          row.llama_bench_tokens_per_s.toFixed(1),
          formatPercent(row.ratio, 0),
          formatPercent(row.threaded_ratio, 0),
        ]),
      ]));
  });
