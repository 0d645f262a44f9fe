import assert from "node:assert/strict";
import { basename, join } from "node:path";
import * as fc from "fast-check";
import { tempHome } from "../base/testing.ts";
import { openWholeGguf } from "../runtimes/gguf/file.ts";
import { readHeader } from "../runtimes/gguf/header.ts";
import { SAMPLE_SPLITS, tinyGguf } from "../runtimes/gguf/testing.ts";
import { resolveTarget } from "../variant/target.ts";
import { openCheckpoint } from "./checkpoint.ts";
import { listTensors } from "./safetensors.ts";
import { tinyCheckpoint } from "./testing.ts";

const damaged = { name: "InputError", message: /is damaged: \d+ bytes of \S+ are zeros/ };

/** Zeros between two shares of a file. */
async function withHole(path, from, to) {
  const bytes = await Deno.readFile(path);
  await Deno.writeFile(path, bytes.fill(0, from * bytes.length, to * bytes.length));
}

Deno.test("zeros in place of weights are refused, in a GGUF file, a split or a checkpoint", async () => {
  await using home = await tempHome();
  for (const precision of ["f32", "q4"]) {
    const path = await tinyGguf(home.path, "llama", precision);
    await resolveTarget(path);
    await withHole(path, 0.5, 1);
    await assert.rejects(resolveTarget(path), damaged);
  }
  const splits = SAMPLE_SPLITS.map((path) => join(home.path, basename(path)));
  for (const [at, path] of splits.entries()) await Deno.copyFile(SAMPLE_SPLITS[at], path);
  await withHole(splits[1], 0.4, 0.8);
  await assert.rejects(resolveTarget(splits[0]), damaged);
  const folder = await tinyCheckpoint(home.path);
  await withHole(join(folder, "model.safetensors"), 0.9, 1);
  await assert.rejects(openCheckpoint(folder), damaged);
});

Deno.test("a hole of 16 KiB is found wherever it lies", async () => {
  await using home = await tempHome();
  const sound = await tinyGguf(home.path, "llama", "q8");
  const [bytes, [{ offset }]] = [await Deno.readFile(sound), readHeader(sound).tensors];
  const pages = { min: Math.ceil(offset / 4096), max: Math.floor(bytes.length / 4096) - 4 };
  await fc.assert(
    fc.asyncProperty(fc.integer(pages), async (page) => {
      const path = join(home.path, `${page}.gguf`);
      await Deno.writeFile(path, bytes.slice().fill(0, 4096 * page, 4096 * (page + 4)));
      await assert.rejects(openWholeGguf(path), damaged);
    }),
    { seed: 1, numRuns: 40 },
  );
});

Deno.test("zeros that are meant pass: untrained tokens, biases, norms and an added layer", async () => {
  await using home = await tempHome();
  const folder = await tinyCheckpoint(home.path, "qwen2");
  const path = join(folder, "model.safetensors");
  const file = await Deno.readFile(path);
  for (const { name, offsetBytes, bytes } of listTensors(path)) {
    const from = name.includes("embed_tokens") ? 0.75 * bytes : 0;
    if (/embed_tokens|bias|norm|1\..*(o|down)_proj/.test(name)) {
      file.fill(0, offsetBytes + from, offsetBytes + bytes);
    }
  }
  await Deno.writeFile(path, file);
  await openCheckpoint(folder);
});
