import { Command } from "commander";
import { readdirSync } from "node:fs";

const folder = new URL("bench/", import.meta.url);
const names = readdirSync(folder)
  .filter((file) => file.endsWith(".ts") && !file.endsWith("_test.ts"))
  .map((file) => file.slice(0, -".ts".length))
  .sort();

const bench = new Command("bench")
  .description("Run one of the benchmarks behind the figures in the docs")
  .addHelpText("after", "\nExample:\n  lathe bench engine model-Q4_K_M.gguf --out engine.json");

// A benchmark is the default export of the file of its name. Only the one that is asked for loads.
const asked = names.filter((name) => name === Deno.args[1]);
for (const name of !Deno.args.includes("bench") ? [] : asked.length ? asked : names) {
  const { default: each } = await import(new URL(`${name}.ts`, folder).href);
  bench.addCommand(each);
}

export default bench;
