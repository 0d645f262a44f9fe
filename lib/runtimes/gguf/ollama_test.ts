import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { tempHome, withEnv } from "../../base/testing.ts";
import { mockHub } from "../../model/hub_testing.ts";
import { compile } from "../../variant/compile.ts";
import { resolveTarget } from "../../variant/target.ts";
import { chatEncoder } from "../../chat/chat.ts";
import { loadGgufTokenizer } from "../llama_cpp/tokenizer.ts";
import recorded from "./testdata/ollama.json" with { type: "json" };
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
    writeFileSync(path, bytes);
  };
  const put = (contents) => {
    const isJson = typeof contents !== "string" && !ArrayBuffer.isView(contents);
    const bytes = Buffer.from(isJson ? JSON.stringify(contents) : contents);
    const hash = createHash("sha256").update(bytes).digest("hex");
    write(join(root, "blobs", `sha256-${hash}`), bytes);
    return { digest: `sha256:${hash}`, size: bytes.length };
  };
  const bytes = await Deno.readFile(await tinyGguf(path, "llama", "q8"));
  const blob = join(root, "blobs", put(bytes).digest.replace(":", "-"));
  const manifest = ({ config = {}, ...parts }) => ({
    config: put(config),
    layers: Object.entries({ model: bytes, license: "MIT", ...parts }).filter(([, part]) => part)
      .map(([type, part]) => ({ mediaType: `application/vnd.ollama.image.${type}`, ...put(part) })),
  });
  const add = (key, parts = {}) =>
    write(join(root, "manifests", key), JSON.stringify(manifest(parts)));
  add("registry.ollama.ai/library/smol/latest");
  return {
    home: path,
    root,
    blob,
    bytes,
    add,
    put,
    manifest,
    hub,
    [Symbol.asyncDispose]: () => stack.disposeAsync(),
  };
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
  await refuses("smol:7b", /which has smol:latest: run `lathe models pull smol:7b`/);
  store.add("registry.ollama.ai/library/smol/tuned", { adapter: "a" });
  await refuses("smol:tuned", /has an ADAPTER/);
  store.add("registry.ollama.ai/library/smol/cloud", { model: null });
  await refuses("smol:cloud", /0 GGUF files/);
  store.add("registry.ollama.ai/library/smol/odd", { template: '{{ template "x" . }}' });
  await refuses("smol:odd", /TEMPLATE has template, which Lathe cannot run. .* name .*sha256-/);
  await Deno.truncate(store.blob, 1000);
  await refuses("smol", /has 1000 of its \d+ bytes; `ollama pull smol`/);
  await Deno.remove(store.blob);
  await refuses("smol", /is missing/);
});

async function promptOf(path, messages) {
  using tokenizer = await loadGgufTokenizer(path);
  const { tokens } = chatEncoder(tokenizer)({ messages });
  return Buffer.concat(tokens.map(tokenizer.tokenBytes)).toString();
}

Deno.test("TEMPLATE, SYSTEM and MESSAGE give the prompts that Ollama makes", async () => {
  await using store = await tinyStore();
  for (const [name, { prompts, ...parts }] of Object.entries(recorded.models)) {
    store.add(`registry.ollama.ai/library/${name}/latest`, parts);
    const { path } = await resolveTarget(name);
    for (const [at, chat] of recorded.chats.entries()) {
      assert.equal(await promptOf(path, chat), prompts[at]);
    }
  }
  const ids = ["turns", "prompt"].map(async (name) => (await resolveTarget(name)).id);
  assert.notEqual(await ids[0], await ids[1]);
});

Deno.test("a Modelfile goes along into what is compiled from the model", async () => {
  await using store = await tinyStore();
  const { prompts, ...parts } = recorded.models.exchanges;
  const params = {
    temperature: 0.2,
    stop: ["Q:"],
    repeat_penalty: 1.3,
    num_predict: -1,
    num_gpu: 9,
  };
  store.add("registry.ollama.ai/library/tuned/latest", { ...parts, params });
  const { path } = await compile("tuned", { precision: "q4", method: "quick" });
  assert.equal(await promptOf(path, recorded.chats[0]), prompts[0]);
  using tokenizer = await loadGgufTokenizer(path);
  assert.deepEqual(tokenizer.sampling, {
    temperature: 0.2,
    stop: ["Q:"],
    repetitionPenalty: 1.3,
    penaltyWindow: 64,
  });
});

Deno.test("manifests-v2 wins, with its links and its lists of manifests", async () => {
  await using store = await tinyStore();
  const list = store.put({
    manifests: [
      { runner: "mlx", ...store.put(store.manifest({ model: null })) },
      { runner: "llamacpp", ...store.put(store.manifest({ template: "v2 {{ .Prompt }}" })) },
    ],
  });
  const folder = join(store.root, "manifests-v2/ollama.com/library/smol");
  mkdirSync(folder, { recursive: true });
  symlinkSync(`../../../../blobs/${list.digest.replace(":", "-")}`, join(folder, "latest"));
  for (const name of ["smol", "registry.ollama.ai/library/smol:latest"]) {
    assert.equal(await promptOf(await locateGguf(name), recorded.chats[0]), "v2 Hi");
  }
});
