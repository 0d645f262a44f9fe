// Run by ../layers.ts as: compile.ts CHECKPOINT HOME. Its own process, for a true peak of memory.
import process from "node:process";
import { Compiler } from "../../../lib/variant/compile.ts";
import { calibrationBytes } from "../../../lib/variant/library.ts";

const [checkpoint, home] = Deno.args;
Deno.env.set("LATHE_HOME", home);
const compiler = await Compiler.open(checkpoint);
const recipe = { runtime: "gguf", precision: "bpw4.8", prune: 0 } as const;

async function seconds(step: () => Promise<unknown>): Promise<number> {
  const startMs = performance.now();
  await step();
  return Math.round((performance.now() - startMs) / 100) / 10;
}

console.log(JSON.stringify({
  calibration_s: await seconds(() => compiler.source.predict(recipe)),
  write_s: await seconds(() => compiler.compile(recipe)),
  statistics_bytes: calibrationBytes(),
  peak_memory_bytes: 1024 * process.resourceUsage().maxRSS,
}));
