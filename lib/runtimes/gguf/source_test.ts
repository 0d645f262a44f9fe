import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { basename, join } from "node:path";
import { tempFolder, withEnv } from "../../base/testing.ts";
import { isGgufTarget, locateGguf } from "./source.ts";
import { SAMPLE_SPLITS, tinyGguf } from "./testing.ts";

/** A Hub with one repository, and an empty cache. */
function mockHub(files: Record<string, Uint8Array>, cache: string) {
  const requests = [];
  const server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, (request) => {
    const { pathname } = new URL(request.url);
    requests.push(pathname);
    const file = /\/resolve\/\w+\/(.+)/.exec(pathname)?.[1];
    if (file) return new Response(files[decodeURIComponent(file)]);
    if (!pathname.includes("/tree/")) return Response.json({ sha: "a".repeat(40) });
    return Response.json(
      Object.entries(files).map(([path, bytes]) => {
        const oid = createHash("sha256").update(bytes).digest("hex");
        return { type: "file", path, size: bytes.length, oid, lfs: { oid, size: bytes.length } };
      }),
    );
  });
  const env = withEnv({
    HF_ENDPOINT: `http://127.0.0.1:${server.addr.port}`,
    HF_HUB_CACHE: cache,
    HF_HUB_OFFLINE: "0",
    HF_TOKEN: "",
  });
  return {
    requests,
    async [Symbol.asyncDispose]() {
      env[Symbol.dispose]();
      await server.shutdown();
    },
  };
}

Deno.test("repo:quant fetches that precision's files alone, and then needs no network", async () => {
  await using folder = await tempFolder();
  const single = await Deno.readFile(await tinyGguf(folder.path, "llama", "q8"));
  const splits = SAMPLE_SPLITS.map((path) => [`Q4_0/${basename(path)}`, Deno.readFileSync(path)]);
  await using hub = mockHub({
    ...Object.fromEntries(splits),
    "tiny.q8_0.gguf": single,
    "mmproj-tiny-Q8_0.gguf": single,
    "tiny-BF16.gguf": single,
    "a-Q2_K.gguf": single,
    "b-Q2_K.gguf": single,
    "tiny-Q6_K-00001-of-00002.gguf": single,
  }, join(folder.path, "cache"));

  const first = await locateGguf("acme/tiny-GGUF:Q4_0");
  assert.equal(basename(first), basename(SAMPLE_SPLITS[0]));
  assert.equal(hub.requests.filter((path) => path.includes("/resolve/")).length, 2);
  hub.requests.length = 0;
  assert.equal(await locateGguf("hf.co/acme/tiny-GGUF:q4"), first);
  assert.deepEqual(hub.requests, []);

  assert.equal(basename(await locateGguf("acme/tiny-GGUF:Q8_0")), "tiny.q8_0.gguf");
  await assert.rejects(locateGguf("acme/tiny-GGUF:F16"), /no file in F16: it has Q4_0, q8_0, BF16/);
  await assert.rejects(locateGguf("acme/tiny-GGUF:Q6_K"), /lacks the split tiny-Q6_K-00002/);
  await assert.rejects(
    locateGguf("acme/tiny-GGUF:Q2_K"),
    /name one of acme\/tiny-GGUF:a-Q2_K.gguf/,
  );
  assert.equal(basename(await locateGguf("acme/tiny-GGUF:b-Q2_K.gguf")), "b-Q2_K.gguf");
});

Deno.test("a GGUF file is a target whatever its name, and a model or folder is not", async () => {
  await using folder = await tempFolder();
  const blob = join(folder.path, "sha256-0123");
  await Deno.rename(await tinyGguf(folder.path, "llama"), blob);
  for (const text of [blob, "missing.GGUF", "acme/tiny:Q4_K_M"]) {
    assert.ok(isGgufTarget(text), text);
  }
  const config = join(folder.path, "tiny-llama", "config.json");
  for (const text of [folder.path, config, "acme/tiny", "gpt2", "https://hf.co/acme/tiny"]) {
    assert.ok(!isGgufTarget(text), text);
  }
  assert.equal(await locateGguf(blob), blob);
  assert.equal(await locateGguf(SAMPLE_SPLITS[1]), SAMPLE_SPLITS[0]);
});
