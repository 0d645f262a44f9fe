// Wrote variants/ and perplexities.json, from a checkout of the first release (commit b752d4e):
//   deno run -A tasks/release/testdata/record_variants.ts CHECKOUT
import { cpSync } from "node:fs";
import { join, resolve } from "node:path";
import { tempHome } from "../../../lib/base/testing.ts";
import { tinyCheckpoint } from "../../../lib/model/testing.ts";
import { Checkout, sample } from "../testing.ts";

const lathe = new Checkout(resolve(Deno.args[0]));
const { compile, evaluate } = await lathe.import("lib/mod.ts");
const { requantized } = await lathe.import("lib/compress/requantized.ts");
await using home = await tempHome();
const model = await tinyCheckpoint(home.path, "llama");
const pruned = await compile(model, { runtime: "gguf", precision: "q8", prune: 0.3 });
const perplexities: Record<string, number> = {};
for (const { id, path } of [pruned, await requantized(pruned, "q4")]) {
  perplexities[id] = (await evaluate(path, { max_tokens: 128 })).perplexity;
  cpSync(join(home.path, "variants", id), sample("variants", id), { recursive: true });
  const manifest = sample("variants", id, "variant.json");
  Deno.writeTextFileSync(manifest, Deno.readTextFileSync(manifest).replace(model, "tiny-llama"));
}
Deno.writeTextFileSync(sample("perplexities.json"), JSON.stringify(perplexities, null, 1) + "\n");
