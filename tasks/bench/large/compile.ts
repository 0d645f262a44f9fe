// Run by ../large.ts as: compile.ts CHECKPOINT HOME. Its own process, for a true peak of memory.
import process from "node:process";
import { compile } from "../../../lib/variant/compile.ts";

const [checkpoint, home] = Deno.args;
Deno.env.set("LATHE_HOME", home);
const variant = await compile(checkpoint, {
  runtime: "gguf",
  precision: "q4_k_m",
  method: "quick",
});
console.log(JSON.stringify({ variant, peakBytes: 1024 * process.resourceUsage().maxRSS }));
