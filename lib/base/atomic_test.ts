import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { requireDiskSpace, writeAtomically, writeTextAtomically } from "./atomic.ts";
import { readText } from "./files.ts";
import { tempFolder } from "./testing.ts";

Deno.test("a write that fails leaves the old file, and nothing else", async () => {
  await using folder = await tempFolder();
  const path = join(folder.path, "kept");
  await writeTextAtomically(path, "old");
  await assert.rejects(
    writeAtomically(path, async (scratch) => {
      await Deno.writeTextFile(scratch, "half");
      throw new Error("disk full");
    }),
    /disk full/,
  );
  assert.deepEqual([readdirSync(folder.path), await readText(path)], [["kept"], "old"]);
});

Deno.test("a killed write leaves nothing under its name, and the next write clears it away", async () => {
  await using folder = await tempFolder();
  const script = `import { writeAtomically } from "${import.meta.resolve("./atomic.ts")}";
    await writeAtomically(Deno.args[0], async (to) => { await Deno.mkdir(to); Deno.kill(Deno.pid, "SIGKILL"); });`;
  await new Deno.Command(Deno.execPath(), { args: ["eval", script, join(folder.path, "a")] })
    .output();
  assert.match(readdirSync(folder.path).sort()[0], /^\.a\..*\.partial$/);
  await writeTextAtomically(join(folder.path, "b"), "");
  assert.deepEqual(readdirSync(folder.path), ["b"]);
});

Deno.test("another writer's unfinished file stays, whatever its process id means here", async () => {
  await using folder = await tempFolder();
  // As an earlier release names it. No process here has this id.
  const foreign = join(folder.path, ".c.99999999-0123abcd.partial");
  await Deno.writeTextFile(foreign, "half");
  await writeAtomically(join(folder.path, "a"), async (scratch) => {
    await Deno.writeTextFile(scratch, "slow");
    for (const path of [scratch, `${scratch}.lock`]) await Deno.utime(path, 0, 0);
    await writeTextAtomically(join(folder.path, "b"), "");
  });
  assert.deepEqual([await readText(join(folder.path, "a")), await readText(foreign)], [
    "slow",
    "half",
  ]);
  await Deno.utime(foreign, 0, 0);
  await writeTextAtomically(join(folder.path, "b"), "");
  assert.deepEqual(readdirSync(folder.path).sort(), ["a", "b"]);
});

Deno.test("a job that cannot fit on the disk is refused before it starts", async () => {
  await using folder = await tempFolder();
  await assert.rejects(
    requireDiskSpace(folder.path, 2 ** 60, "it"),
    /Not enough disk space for it/,
  );
});

Deno.test("text reads the same with a byte-order mark and CRLF, and other encodings are named", async () => {
  await using folder = await tempFolder();
  const path = join(folder.path, "é x.txt");
  await Deno.writeTextFile(path, "\uFEFFone\r\ntwo\r\n");
  assert.equal(await readText(path), "one\ntwo\n");
  await assert.rejects(readText(path, 4), /the limit is 4 B/);
  await Deno.writeFile(path, Uint8Array.of(0x63, 0xe9, 0x20));
  await assert.rejects(readText(path), /not UTF-8/);
});
