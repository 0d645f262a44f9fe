import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { tempHome, withEnv } from "../../base/testing.ts";
import { mockHub } from "../../model/hub_testing.ts";
import { compile } from "../../variant/compile.ts";
import { resolveTarget } from "../../variant/target.ts";
import { isGgufTarget, locateGguf } from "./source.ts";
import { tinyGguf } from "./testing.ts";

/** A store with one q8 blob, laid out as Ollama does it. */
async function tinyStore() {
  const stack = new AsyncDisposableStack();
  const { path } = stack.use(await tempHome());
  const hub = stack.use(await mockHub());
  const root = join(path, "ollama");
  stack.use(withEnv({ OLLAMA_MODELS: root }));
  const write = (path, bytes) => {
    mkdirSync(dirname(path), { recursive: true });
    Deno.writeFileSync(path, bytes);
  };
  const bytes = await Deno.readFile(await tinyGguf(path, "llama", "q8"));
  const hash = createHash("sha256").update(bytes).digest("hex");
  const blob = join(root, "blobs", `sha256-${hash}`);
  write(blob, bytes);
  const add = (key, types = ["template", "model", "license"]) => {
    const layers = types.map((type) => ({
      mediaType: `application/vnd.ollama.image.${type}`,
      digest: `sha256:${type === "model" ? hash : "0".repeat(64)}`,
      size: bytes.length,
    }));
    write(join(root, "manifests", key), new TextEncoder().encode(JSON.stringify({ layers })));
  };
  add("registry.ollama.ai/library/smol/latest");
  return { root, blob, bytes, add, hub, [Symbol.asyncDispose]: () => stack.disposeAsync() };
}

Deno.test("Ollama's names give its files, and the store stays as it was", async () => {
  await using store = await tinyStore();
  const listing = () =>
    readdirSync(store.root, { recursive: true }).map((
      f,
    ) => [f, statSync(join(store.root, f)).mtimeMs]);
  store.add("registry.ollama.ai/me/tuned/1b-q8_0");
  store.add("hf.co/acme/tiny-GGUF/Q8_0");
  const before = listing();
  for (const name of ["smol", "SMOL:Latest", "me/tuned:1b-q8_0", "hf.co/acme/tiny-GGUF:Q8_0"]) {
    assert.ok(isGgufTarget(name), name);
    assert.equal(await locateGguf(name), store.blob);
  }
  const { model, path, precision } = await resolveTarget("smol:latest");
  assert.deepEqual([model, path, precision], ["smol:latest", store.blob, "q8"]);
  const smaller = await compile("smol:latest", { precision: "q4" });
  assert.deepEqual([smaller.model, smaller.precision], ["smol:latest", "q4"]);
  assert.deepEqual([listing(), store.hub.requests], [before, []]);
});

Deno.test("a name in the Hugging Face cache keeps its meaning", async () => {
  await using store = await tinyStore();
  store.hub.add("acme/tiny", { "tiny-Q8_0.gguf": store.bytes });
  const downloaded = await locateGguf("acme/tiny:Q8_0");
  store.add("registry.ollama.ai/acme/tiny/Q8_0");
  store.add("registry.ollama.ai/acme/tiny/latest");
  assert.equal(await locateGguf("acme/tiny:Q8_0"), downloaded);
  assert.ok(!isGgufTarget("acme/tiny"));
});

Deno.test("an Ollama model that is absent, damaged or more than its GGUF is refused", async () => {
  await using store = await tinyStore();
  const refuses = (name, message) =>
    assert.rejects(resolveTarget(name), { name: "InputError", message });
  await refuses("smol:7b", /which has smol:latest: run `ollama pull smol:7b`/);
  store.add("registry.ollama.ai/library/smol/tuned", ["model", "adapter"]);
  await refuses("smol:tuned", /has an ADAPTER/);
  store.add("registry.ollama.ai/library/smol/cloud", []);
  await refuses("smol:cloud", /0 GGUF files/);
  await Deno.truncate(store.blob, 1000);
  await refuses("smol", /has 1000 of its \d+ bytes; `ollama pull smol`/);
  await Deno.remove(store.blob);
  await refuses("smol", /is missing/);
});
