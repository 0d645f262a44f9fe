import assert from "node:assert/strict";
import { join } from "node:path";
import * as fc from "fast-check";
import { writeAtomically } from "./atomic.ts";
import { readText, writeAll } from "./files.ts";
import { tempFolder } from "./testing.ts";

Deno.test("the start of a text is that of the whole, and the rest is not read", async () => {
  await using folder = await tempFolder();
  const path = join(folder.path, "text");
  const unit = fc.constantFrom("a", "é", "語", "😀", "\r", "\n", "\r\n", "\uFEFF");
  await fc.assert(
    fc.asyncProperty(fc.string({ unit, size: "medium" }), fc.nat(20), async (text, count) => {
      await Deno.writeTextFile(path, text);
      assert.equal(await readText(path, 999, count), (await readText(path)).slice(0, count));
    }),
    { seed: 1 },
  );
  await Deno.writeFile(path, new Uint8Array(900).fill(0x61).fill(0xff, 800));
  assert.equal(await readText(path, 999, 3), "aaa");
  await assert.rejects(readText(path), /not UTF-8/);
});

Deno.test("a file just over a limit gets figures that differ", async () => {
  await using folder = await tempFolder();
  const path = join(folder.path, "text");
  await Deno.writeFile(path, new Uint8Array(2 ** 20 + 1));
  await assert.rejects(readText(path, 2 ** 20), /1,048,577 bytes and the limit is 1,048,576 bytes/);
});

Deno.test(
  "a write to a full disk names its path",
  { ignore: Deno.build.os !== "linux" },
  async () => {
    await using folder = await tempFolder();
    const path = join(folder.path, "file");
    const written = writeAtomically(path, async () => {
      using full = await Deno.open("/dev/full", { write: true });
      writeAll(full, new Uint8Array(8));
    });
    await assert.rejects(written, { message: `Cannot write ${path}: the disk is full` });
  },
);
