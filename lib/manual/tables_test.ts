import { Command } from "commander";
import assert from "node:assert/strict";
import { z } from "zod";
import { withFreshTables } from "./tables.ts";

const COMMANDS = {
  cut: new Command("cut").option("--with <saw|knife>", "not with --dry").option("--dry", "pretend"),
  bend: new Command("bend").option("--with <hand>", "which one").option("--dry", "pretend"),
};
const definitions = (shape) => ({
  command: (name) => COMMANDS[name],
  schema: () => z.object(shape),
});

Deno.test("a stale table is replaced, and a flag that two commands share is explained once", async () => {
  const page =
    "<!-- flags: cut -->\nold\n<!-- end -->\n\nKept.\n\n<!-- flags: bend -->\n<!-- end -->\n";
  const fresh = await withFreshTables(page, definitions({}));
  assert.deepEqual(
    fresh.replace(/ +/g, " ").split("\n").filter((line) => /`|old|Kept/.test(line)),
    [
      "| `--with <saw\\|knife>` | not with `--dry` |",
      "| `--dry` | pretend |",
      "Kept.",
      "| `--with <hand>` | which one |",
      "`bend` also takes `--dry`, as `cut` does.",
    ],
  );
  assert.equal(await withFreshTables(fresh, definitions({})), fresh);
});

Deno.test("a key's row is its description, and a key with none is refused", async () => {
  const page = "<!-- keys: a.ts A -->\n<!-- end -->\n";
  const described = definitions({ top_k: z.int().describe("How many") });
  assert.match(await withFreshTables(page, described), /\| `top_k` \| How many \|/);
  await assert.rejects(withFreshTables(page, definitions({ top_k: z.int() })), /top_k/);
});
