import assert from "node:assert/strict";
import * as fc from "fast-check";
import { shellWords } from "./shell.ts";
import { outputOf } from "./subprocess.ts";

Deno.test("a shell reads each printed word as it was given", async () => {
  const unit = fc.constantFrom(..."a $`'\"\\!*?~#&;|<>(){}[],=%\n-é");
  const words = ["./out$v1", ...await fc.sample(fc.string({ unit }), { seed: 1, numRuns: 300 })];
  const printed = await outputOf("sh", ["-c", shellWords("printf", "%s\\0", ...words)], "sh");
  assert.deepEqual(printed.split("\0").slice(0, -1), words);
});
