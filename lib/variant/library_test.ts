import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { runLathe, tempFolder, tempHome } from "../base/testing.ts";
import { exportFor } from "../export/export.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { compile } from "./compile.ts";
import * as library from "./library.ts";
import { loadVariant, resolveTarget } from "./target.ts";
import type { Variant } from "./variant.ts";

async function twoVariants(home: string) {
  const model = await tinyCheckpoint(home);
  return {
    model,
    onnx: await compile(model, { runtime: "onnx", precision: "q8", method: "nearest" }),
    gguf: await compile(model, { runtime: "gguf", precision: "f16" }),
  };
}

async function logitsOf(variant: Variant) {
  await using loaded = await loadVariant(variant, { threads: 1 });
  const tokens = loaded.tokenizer.encode("The end");
  return [...(await loaded.engine.step([{ sequence: 0, tokens, logits: "last" }]))[0]];
}

const ids = async () => (await library.listVariants()).map(({ id }) => id).sort();

Deno.test("an exported folder runs as its variant did, once the cache and model are gone", async () => {
  await using home = await tempHome();
  await using elsewhere = await tempFolder();
  const { model, onnx, gguf } = await twoVariants(home.path);
  const [fresh, empty] = [join(elsewhere.path, "a b", "é"), join(elsewhere.path, "empty")];
  await Deno.mkdir(empty);
  await exportFor(onnx.id.slice(0, 8), fresh);
  await exportFor(gguf.path, empty);
  const expected = [await logitsOf(onnx), await logitsOf(gguf)];
  await library.removeVariants([model]);
  await Deno.remove(model, { recursive: true });
  assert.deepEqual(await ids(), []);
  assert.deepEqual(await logitsOf(await resolveTarget(fresh)), expected[0]);
  assert.deepEqual(await logitsOf(await resolveTarget(empty)), expected[1]);
});

Deno.test("a name that is unknown or unclear, or a folder in use, changes nothing", async () => {
  await using home = await tempHome();
  const { model, onnx, gguf } = await twoVariants(home.path);
  for (const name of ["", "..", home.path, "gpt2"]) {
    await assert.rejects(library.removeVariants([onnx.id, name]), /No cached variant/);
  }
  await assert.rejects(exportFor(model, join(home.path, "out")), /has 2 variants/);
  await assert.rejects(exportFor(onnx.id, model), /new or empty folder/);
  assert.deepEqual(await ids(), [onnx.id, gguf.id].sort());
  assert(!existsSync(join(model, "variant.json")));
});

Deno.test("a damaged variant is listed with its fault, and can be removed", async () => {
  await using home = await tempHome();
  await Deno.mkdir(join(home.path, "variants", "abc"), { recursive: true });
  await Deno.mkdir(join(home.path, "variants", `.def.${Deno.pid}-12345678.partial`));
  await Deno.writeTextFile(join(home.path, "variants", "abc", "variant.json"), '{"format":99}');
  const [only, ...rest] = await library.listVariants();
  assert.match(only.fault!, /format 99/);
  assert.deepEqual(rest, []);
  await assert.rejects(exportFor("abc", join(home.path, "out")), /format 99/);
  await library.removeVariants("all");
  assert.deepEqual(await ids(), []);
});

Deno.test("`models` shows and clears the calibration cache, and suggests a subcommand", async () => {
  await using home = await tempHome();
  await Deno.mkdir(join(home.path, "calibration", "key"), { recursive: true });
  await Deno.writeFile(join(home.path, "calibration", "key", "gram"), new Uint8Array(400));
  const json = async (...args: string[]) =>
    JSON.parse((await runLathe(["models", ...args, "--json"])).stdout);
  const { models: _, ...cached } = await json();
  assert.deepEqual(cached, { variants: [], disk_bytes: 0, calibration_bytes: 400 });
  assert.equal((await runLathe(["models", "remove"])).code, 2);
  assert.deepEqual(await json("remove", "--calibration"), { removed: [], freed_bytes: 400 });
  assert.equal(library.calibrationBytes(), 0);
  const { code, stderr } = await runLathe(["models", "exprot"]);
  assert.equal(code, 2);
  assert.match(stderr, /Did you mean export/);
});
