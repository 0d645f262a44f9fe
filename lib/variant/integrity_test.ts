import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { cp } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { seededRandom } from "../base/random.ts";
import { runLathe, tempHome } from "../base/testing.ts";
import { exportFor } from "../export/export.ts";
import { evaluate } from "../jobs/evaluate.ts";
import { fileHash } from "../model/file_hash.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { tinyGguf } from "../runtimes/gguf/testing.ts";
import { serve } from "../server/serve.ts";
import { compile } from "./compile.ts";
import { verifyVariants } from "./library.ts";
import { resolveTarget } from "./target.ts";
import { variantFolder } from "./variant.ts";

const random = seededRandom(1);
const place = (bytes) => Math.floor(random() * (bytes.length - 2));
const DAMAGES = {
  deleted: (path) => Deno.remove(path),
  emptied: (path) => Deno.truncate(path),
  cut: (path, bytes) => Deno.truncate(path, place(bytes)),
  "half zeroed": (path, bytes) => Deno.writeFile(path, bytes.slice().fill(0, bytes.length / 2)),
};

const contents = (folder) =>
  Promise.all(readdirSync(folder).sort().map((file) => fileHash(join(folder, file))));

async function firstReleaseVariant(parent) {
  const folder = join(parent, "old");
  await cp(fileURLToPath(new URL("testdata/variant_v1", import.meta.url)), folder, {
    recursive: true,
  });
  return folder;
}

Deno.test("damage to each file of a variant is found, and compile builds it again", async () => {
  await using home = await tempHome();
  const checkpoint = await tinyCheckpoint(home.path, "llama");
  for (const runtime of ["onnx", "gguf"]) {
    const build = () => compile(checkpoint, { runtime });
    const { id, path } = await build();
    const folder = variantFolder(path);
    const sound = await contents(folder);
    for (const file of readdirSync(folder).sort()) {
      const bytes = await Deno.readFile(join(folder, file));
      const all = Object.entries(DAMAGES);
      const damages = /^(weights|variant)|gguf$/.test(file) ? all : [all[Math.floor(4 * random())]];
      for (const [kind, damage] of damages) {
        await damage(join(folder, file), bytes);
        const named = new RegExp(RegExp.escape(`${join(folder, file)} is damaged`));
        assert.match((await verifyVariants([id]))[0].fault, named, `${file} ${kind}`);
        await assert.rejects(exportFor(id, join(home.path, "out")), named);
        if (
          /^(model|weights)/.test(file) || /deleted|emptied/.test(kind) && file !== "variant.json"
        ) await assert.rejects(resolveTarget(path), named);
        await build();
        assert.deepEqual(await contents(folder), sound);
      }
    }
  }
});

Deno.test("a manifest of {} is damage, and one from a later release is left alone", async () => {
  await using home = await tempHome();
  const source = await tinyGguf(home.path, "llama", "q8");
  const { path } = await compile(source, { precision: "q4" });
  const manifest = join(variantFolder(path), "variant.json");
  await Deno.writeTextFile(manifest, "{}");
  await assert.rejects(resolveTarget(path), /variant.json is damaged/);
  await compile(source, { precision: "q4" });
  assert.equal((await resolveTarget(path)).precision, "q4");
  await Deno.writeTextFile(manifest, '{"format": 3}');
  await assert.rejects(compile(source, { precision: "q4" }), /upgrade Lathe/);
});

Deno.test("`models verify` tells checksums from sizes, and fails on damage", async () => {
  await using home = await tempHome();
  const [old, copy] = [await firstReleaseVariant(home.path), join(home.path, "copy")];
  await exportFor(
    (await compile(await tinyCheckpoint(home.path, "llama"), { runtime: "onnx" })).id,
    copy,
  );
  assert.deepEqual((await verifyVariants([old, copy])).map((v) => v.checked), ["size", "checksum"]);
  await Deno.truncate(join(old, "weights.bin"), 999);
  await Deno.writeTextFile(join(copy, "tokenizer_config.json"), '{"chat_template": "edited"}');
  await resolveTarget(copy);
  const { code, stdout } = await runLathe(["models", "verify", old, copy, "--json"]);
  assert.deepEqual([code, JSON.parse(stdout).damaged], [1, 2]);
});

Deno.test("NaN in weights that have no checksum fails an evaluation and a server's start", async () => {
  await using home = await tempHome();
  const folder = await firstReleaseVariant(home.path);
  const weights = join(folder, "weights.bin");
  await Deno.writeFile(weights, (await Deno.readFile(weights)).fill(0xff));
  await assert.rejects(evaluate(folder, { max_tokens: 64 }), /old computes NaN/);
  await assert.rejects(serve({ targets: [folder], port: 0, host: "127.0.0.1" }), /computes NaN/);
});
