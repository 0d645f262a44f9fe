import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { cpSync, existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { runLathe, tempHome, withEnv } from "../base/testing.ts";
import { tinyEmbedder } from "../embed/testing.ts";
import { filesIn, mockHub } from "../model/hub_testing.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { locateGguf } from "../runtimes/gguf/source.ts";
import { tinyGguf } from "../runtimes/gguf/testing.ts";
import { localModels } from "./local_models.ts";
import { pullModel, removePulled } from "./pull.ts";

/** Ollama's registry as its client reads it: a manifest for each tag, and blobs behind a redirect. */
function mockRegistry() {
  const files = new Map();
  const put = (repo, contents) => {
    const bytes = Buffer.from(contents);
    const digest = `sha256:${createHash("sha256").update(bytes).digest("hex")}`;
    files.set(`/v2/${repo}/blobs/${digest}`, bytes);
    return { digest, size: bytes.length };
  };
  const server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, (request) => {
    const { pathname, search } = new URL(request.url);
    if (!files.has(pathname)) return new Response(null, { status: 404 });
    if (pathname.includes("/manifests/")) return Response.json(files.get(pathname));
    if (!search) return Response.redirect(`${request.url}?stored`, 307);
    const start = Number(/\d+/.exec(request.headers.get("range") ?? "0")[0]);
    registry.starts.push(start);
    const body = registry.alter(files.get(pathname).subarray(start));
    return new Response(body, { status: start ? 206 : 200 });
  });
  const registry = {
    url: `http://127.0.0.1:${server.addr.port}`,
    starts: [],
    alter: (bytes) => bytes,
    add(repo, tag, parts) {
      const layers = Object.entries(parts).map(([type, part]) => (
        { mediaType: `application/vnd.ollama.image.${type}`, ...put(repo, part) }
      ));
      files.set(`/v2/${repo}/manifests/${tag}`, { config: put(repo, "{}"), layers });
    },
    [Symbol.asyncDispose]: () => server.shutdown(),
  };
  return registry;
}

async function sources() {
  const stack = new AsyncDisposableStack();
  const { path: home } = stack.use(await tempHome());
  const [hub, registry] = [stack.use(await mockHub()), stack.use(mockRegistry())];
  stack.use(withEnv({ OLLAMA_MODELS: join(home, "own"), LATHE_OLLAMA_REGISTRY: registry.url }));
  const gguf = await Deno.readFile(await tinyGguf(home, "llama", "q8"));
  return { home, hub, registry, gguf, [Symbol.asyncDispose]: () => stack.disposeAsync() };
}

const names = async () => (await localModels()).map(({ name, store }) => `${store} ${name}`);

Deno.test("a pull from Ollama's registry resumes, checks digests, and shares blobs", async () => {
  await using world = await sources();
  const { home, registry, gguf } = world;
  registry.add("library/smol", "latest", { model: gguf, system: "Be brief" });
  registry.add("me/smol", "1b", { model: gguf });
  registry.add("library/cloud", "latest", {});

  registry.alter = (bytes) => bytes.toReversed();
  await assert.rejects(pullModel("smol"), /does not match its checksum/);
  registry.alter = (bytes) => bytes.subarray(0, 1000);
  const stop = new AbortController();
  const cut = pullModel("smol", { signal: stop.signal, onProgress: () => stop.abort() });
  await assert.rejects(cut, { name: "AbortError" });
  assert.deepEqual(await names(), []);

  Object.assign(registry, { alter: (bytes) => bytes, starts: [] });
  const seen = [];
  const { name, path } = await pullModel("smol", { onProgress: (each) => seen.push(each) });
  assert.deepEqual([name, await locateGguf("smol:latest")], ["smol:latest", path]);
  assert.deepEqual(await Deno.readFile(path), gguf);
  assert.equal(seen.findLast(({ file }) => file === "model").doneBytes, gguf.length);
  assert.equal((await pullModel("me/smol:1b")).name, "me/smol:1b");
  assert.deepEqual(registry.starts, [1000, 0, 0]);
  await assert.rejects(pullModel("smol:9b"), /no such model or tag/);
  await assert.rejects(pullModel("cloud"), /not one GGUF file/);
  await assert.rejects(pullModel("../../smol"), /no name of a model/);
  assert.deepEqual(world.hub.requests, []);

  cpSync(join(home, "pulled"), join(home, "own"), { recursive: true });
  await removePulled(["smol"]);
  assert.deepEqual((await names()).sort(), ["ollama smol:latest", "pulled me/smol:1b"]);
  await assert.rejects(removePulled(["smol"]), /never changes Ollama's store/);
  await removePulled(["me/smol:1b"]);
  assert.deepEqual(readdirSync(join(home, "pulled", "blobs")), []);
});

Deno.test("what is pulled from the Hub is listed under the name that finds it", async () => {
  await using world = await sources();
  const { home, hub, gguf } = world;
  const checkpoint = filesIn(await tinyCheckpoint(home, "llama"));
  const text = (value) => new TextEncoder().encode(JSON.stringify(value));
  hub.add("me/tiny", checkpoint);
  hub.add("me/strange", { ...checkpoint, "config.json": text({ model_type: "strange" }) });
  hub.add("me/tiny-GGUF", { "tiny-Q8_0.gguf": gguf, "tiny-Q4_K_M.gguf": gguf });
  const embedder = await tinyEmbedder(home);
  const files = readdirSync(embedder, { recursive: true }).filter((file) => file.includes("."));
  hub.add(
    "me/vectors",
    Object.fromEntries(files.map((file) => [file, Deno.readFileSync(join(embedder, file))])),
  );

  await assert.rejects(pullModel("me/strange"), /strange/);
  assert.deepEqual(hub.fetched(), ["config.json"]);
  assert.equal((await pullModel("me/tiny")).kind, "language");
  assert.equal((await pullModel("me/vectors")).kind, "embedding");
  assert.equal((await pullModel("hf.co/me/tiny-GGUF")).name, "me/tiny-GGUF:Q4_K_M");
  const { stdout } = await runLathe(["models", "pull", "me/tiny-GGUF:q8_0", "--json"]);
  const { name, path } = JSON.parse(stdout);
  assert.deepEqual([name, await locateGguf(name)], ["me/tiny-GGUF:Q8_0", path]);

  await removePulled(["me/tiny-GGUF:Q4_K_M", "me/tiny"]);
  assert.deepEqual(await names(), ["hub me/tiny-GGUF:Q8_0", "hub me/vectors"]);
  assert.ok(existsSync(path));
  await removePulled([name]);
  assert.deepEqual(readdirSync(join(hub.cache, "models--me--tiny-GGUF", "blobs")), []);
});
