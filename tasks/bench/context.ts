import { basename } from "node:path";
import { Option } from "commander";
import { loadLibrary } from "../../lib/runtimes/native/library.ts";
import { resolveTarget } from "../../lib/variant/target.ts";
import { benchCommand, keptParts, publish, recordTable, wholeNumber } from "../cli.ts";
import { burstRows } from "./context/burst.ts";
import { cacheLossRows } from "./context/cache_loss.ts";
import { longRows, threadRows } from "./context/speeds.ts";
import { splitRows } from "./context/split.ts";

const PARTS = {
  long: longRows,
  threads: threadRows,
  simulated_split: splitRows,
  burst: burstRows,
  cache_loss: cacheLossRows,
};
type Part = keyof typeof PARTS;
type Result = Partial<Record<Part, ({ model: string } & Record<string, unknown>)[]>>;

export default benchCommand(
  "context",
  "Time long contexts and counts of threads beside llama-server (LLAMA_CPP_BIN), simulate many " +
    "threads, and watch memory after a burst",
  "bench context model-Q4_K_M.gguf --only long --out context.json",
)
  .argument("<file>", "a GGUF file")
  .addOption(new Option("--only <part>", "keeps the rest of --out").choices(Object.keys(PARTS)))
  .option("--prompt-tokens <n>", "the long context", wholeNumber(512), 8000)
  .option("--cache-types <types...>", "Lathe's, for the long context", ["f16", "q8_0"])
  .option("--rounds <n>", "turns that each side takes", wholeNumber(), 3)
  .action(async (target: string, flags) => {
    const { path } = await resolveTarget(target);
    const model = basename(path);
    const vector_path = (await loadLibrary()).path;
    const measured: Result = {};
    const parts: Part[] = flags.only ? [flags.only] : Object.keys(PARTS);
    for (const part of parts) {
      measured[part] = (await PARTS[part](path, flags)).map((row) => ({ model, ...row }));
    }
    const result: Result = await keptParts(flags);
    for (const part of parts) {
      result[part] = [
        ...result[part]?.filter((row) => row.model !== model) ?? [],
        ...measured[part]!,
      ];
    }
    await publish(
      flags,
      { ...result, vector_path },
      () => parts.map((part) => `${part}\n${recordTable(measured[part]!, 2)}`).join("\n\n"),
    );
  });
