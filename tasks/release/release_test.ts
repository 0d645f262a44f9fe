/** Holds what the first release offers. testdata/record.ts wrote the lists; only a break that CHANGELOG.md names shortens one. */
import assert from "node:assert/strict";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { tempHome } from "../../lib/base/testing.ts";
import { evaluate } from "../../lib/mod.ts";
import { commands, exports, routes } from "./interface.ts";
import { keys, tensors } from "./outputs.ts";
import { assertHolds, Checkout, promised, sample } from "./testing.ts";

const lathe = new Checkout();

Deno.test("every command and flag of the first release is still offered", async () => {
  assertHolds("commands", await commands(lathe, promised("commands")));
});

Deno.test("every route of the first release keeps its request and response keys", async () => {
  await using _home = await tempHome();
  assertHolds("routes", await routes(lathe));
});

Deno.test("every export of the first release is still there", async () => {
  assertHolds("exports", await exports(lathe));
});

Deno.test("commands and functions give every JSON key that they gave in the first release", async () => {
  await using home = await tempHome();
  assertHolds("keys", await keys(lathe, home.path));
});

Deno.test("a recipe that reads no text gives the tensors that it gave in the second release", async () => {
  await using home = await tempHome();
  assertHolds("tensors", await tensors(lathe, home.path));
});

Deno.test("GGUF variants that the first release stored are listed whole, and score as they did", async () => {
  await using home = await tempHome();
  cpSync(sample("variants"), join(home.path, "variants"), { recursive: true });
  const read = (...path: string[]) => JSON.parse(Deno.readTextFileSync(sample(...path)));
  const perplexities = read("perplexities.json");
  const { variants } = JSON.parse(await lathe.run("models", "list", "--json"));
  assert.deepEqual(variants.map(({ id }) => id).sort(), Object.keys(perplexities).sort());
  for (const variant of variants) {
    const { format: _, layout: __, ...stored } = read("variants", variant.id, "variant.json");
    assert.partialDeepStrictEqual(variant, stored);
    const { perplexity } = await evaluate(variant.path, { max_tokens: 128 });
    assert.ok(Math.abs(perplexity / perplexities[variant.id] - 1) < 0.02, `${perplexity}`);
  }
});
