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

Deno.test("a result's table has the keys that its declarations describe, each once", async () => {
  const source = () =>
    [
      "export interface AB {\n  /** Of another. */\n  other: 1;\n}",
      "export interface A {\n  /**\n   * Two\n   * lines.\n   */\n  kl?: 1;\n  // Aside.\n  id: 1;\n}",
      "export function b() {\n  return {\n    /** Again. */\n    kl: 1,\n    /** Rows. */\n    n: 1,\n  };\n}",
    ].join("\n");
  const pageOf = (list) => `<!-- result: ${list} -->\n<!-- end -->\n`;
  const fresh = await withFreshTables(pageOf("a.ts#A a.ts#b"), { source });
  assert.deepEqual(fresh.replace(/ +/g, " ").match(/\| `.*/g), [
    "| `kl` | Two lines |",
    "| `n` | Rows |",
  ]);
  await assert.rejects(withFreshTables(pageOf("a.ts#Gone"), { source }), /Gone of a.ts/);
});
