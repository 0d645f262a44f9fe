import assert from "node:assert/strict";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import * as fc from "fast-check";
import { tempHome } from "../base/testing.ts";
import { thisHost } from "../host/identity.ts";
import type { Row } from "./rows.ts";
import { appendRows, exportRows, findQuality, hostRows, readRows, storePath } from "./store.ts";

const SAMPLE = fileURLToPath(new URL("testdata/measurements_v1.jsonl", import.meta.url));
const [TIMING, QUALITY] = await readRows(SAMPLE);
const LINE = JSON.stringify(TIMING);

function onHost<T extends Row>(row: T, key: string): T {
  return { ...row, host: { ...row.host, key } };
}

function captureWarnings() {
  const [lines, original] = [[] as string[], console.error];
  console.error = (line) => lines.push(line);
  return { lines, [Symbol.dispose]: () => void (console.error = original) };
}

Deno.test("a file of format 1 opens", () => {
  assert.ok(TIMING.kind === "timing" && TIMING.measured.decode_ms_per_token > 0);
  assert.ok(QUALITY.kind === "quality" && QUALITY.quality.perplexity > 1);
});

Deno.test("bad rows and a torn last line are named, skipped and left as they are", async () => {
  await using home = await tempHome();
  using warnings = captureWarnings();
  const path = join(home.path, "rows.jsonl");
  const negative = LINE.replace('"first_token_ms":', '"first_token_ms":-');
  const text = `\ufeff${LINE}\r\n${negative}\n\nnull\n${LINE.slice(0, 99)}`;
  await Deno.writeTextFile(path, text);
  await appendRows([QUALITY], path);
  assert.deepEqual(await readRows(path), [TIMING, QUALITY]);
  assert.equal(warnings.lines.length, 3);
  assert.ok(warnings.lines[0].includes(`${path} line 2 is skipped: measured.first_token_ms`));
  assert.ok(warnings.lines[2].includes(`${path} line 5 is skipped: it is cut off`));
  const before = new TextEncoder().encode(text);
  assert.deepEqual((await Deno.readFile(path)).subarray(0, before.length), before);
});

Deno.test("wherever a file is cut, its whole rows and the next one survive", async () => {
  await using home = await tempHome();
  using _quiet = captureWarnings();
  const text = `${LINE}\n${LINE}\n`;
  await fc.assert(
    fc.asyncProperty(fc.nat(text.length), async (length) => {
      const path = join(home.path, `${crypto.randomUUID()}.jsonl`);
      await Deno.writeTextFile(path, text.slice(0, length));
      await appendRows([QUALITY], path);
      const whole = Math.floor((length + 1) / (LINE.length + 1));
      assert.deepEqual(await readRows(path), [...new Array(whole).fill(TIMING), QUALITY]);
    }),
    { seed: 1, numRuns: 30, examples: [[0], [LINE.length], [LINE.length + 1]] },
  );
});

Deno.test("a newer format is refused by name, and not appended to", async () => {
  await using home = await tempHome();
  const path = join(home.path, "rows.jsonl");
  await Deno.writeTextFile(path, '{"format":2}\n');
  const message = `${path} has measurement format 2, and this Lathe reads 1: upgrade Lathe`;
  await assert.rejects(readRows(path), { name: "InputError", message });
  await assert.rejects(appendRows([TIMING], path), { message });
  assert.equal(await Deno.readTextFile(path), '{"format":2}\n');
});

Deno.test("another host's rows are not trusted, even in this host's file", async () => {
  await using _home = await tempHome();
  assert.ok(QUALITY.kind === "quality");
  const foreign = onHost(QUALITY, "0123456789abcdef");
  await appendRows([foreign]);
  await appendRows([foreign], storePath());
  assert.deepEqual(await hostRows(), []);
  await appendRows([onHost(QUALITY, thisHost().key)]);
  assert.deepEqual(await findQuality(QUALITY.variant, QUALITY.evaluation), QUALITY.quality);
  assert.equal(await findQuality(QUALITY.variant, "another text"), undefined);
});

Deno.test("exporting twice adds each row once", async () => {
  await using home = await tempHome();
  const path = join(home.path, "out.jsonl");
  await exportRows([TIMING], path);
  await exportRows([QUALITY, TIMING], path);
  assert.deepEqual(await readRows(path), [TIMING, QUALITY]);
});
