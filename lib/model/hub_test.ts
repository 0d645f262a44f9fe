import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../base/errors.ts";
import { tempFolder, withEnv } from "../base/testing.ts";
import { openCheckpoint, readShape } from "./checkpoint.ts";
import { parseHubId } from "./hub.ts";
import { writeSyntheticCheckpoint } from "./synthetic.ts";
import { TINY_CONFIGS } from "./testing.ts";

const COMMIT = "a".repeat(40);
const refusal = (pattern) => (error) => error instanceof InputError && pattern.test(error.message);

/** A Hub on loopback with one sharded model, `me/tiny`, and an empty cache. */
async function mockHub() {
  const stack = new AsyncDisposableStack();
  const { path } = stack.use(await tempFolder());
  await writeSyntheticCheckpoint(join(path, "repo"), TINY_CONFIGS.llama, { shards: 2 });
  const files = new Map(
    readdirSync(join(path, "repo")).map((
      name,
    ) => [name, Deno.readFileSync(join(path, "repo", name))]),
  );
  const hub = {
    fetched: [],
    damage: (bytes) => bytes,
    cache: join(path, "cache"),
    stop: () => server.shutdown(),
  };
  const server = stack.use(
    Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, (request) => {
      const { pathname } = new URL(request.url);
      if (
        pathname.includes("me/gated") && request.headers.get("authorization") !== "Bearer hf_ok"
      ) return new Response("", { status: 401 });
      if (!/me\/(tiny|gated)/.test(pathname)) return new Response("", { status: 404 });
      if (pathname.includes("/tree/")) {
        return Response.json([...files].map(([path, bytes]) => ({
          type: "file",
          path,
          size: bytes.length,
          oid: createHash("sha1").update(`blob ${bytes.length}\0`).update(bytes).digest("hex"),
          lfs: path.endsWith(".safetensors")
            ? { oid: createHash("sha256").update(bytes).digest("hex") }
            : undefined,
        })));
      }
      if (pathname.endsWith("/revision/HEAD")) return new Response(null, { status: 404 });
      if (pathname.startsWith("/api/")) return Response.json({ id: "me/tiny", sha: COMMIT });
      const name = pathname.split("/").at(-1);
      hub.fetched.push(name);
      return new Response(
        name.endsWith(".safetensors") ? hub.damage(files.get(name)) : files.get(name),
      );
    }),
  );
  stack.use(
    withEnv({
      HF_ENDPOINT: `http://127.0.0.1:${server.addr.port}`,
      HF_HUB_CACHE: hub.cache,
      HF_HUB_OFFLINE: "",
      HF_TOKEN: "",
      HF_HOME: path,
    }),
  );
  return Object.assign(hub, { [Symbol.asyncDispose]: () => stack.disposeAsync() });
}

Deno.test("a shape needs only config.json, and a cached model needs no network", async () => {
  await using hub = await mockHub();
  await readShape("me/tiny");
  assert.deepEqual(hub.fetched, ["config.json"]);
  const { fingerprint } = await openCheckpoint("me/tiny");
  await hub.stop();
  assert.equal(
    (await openCheckpoint("https://huggingface.co/me/tiny/tree/main")).fingerprint,
    fingerprint,
  );
  await assert.rejects(
    openCheckpoint("me/other"),
    refusal(/^Cannot download me\/other from [^\n]*$/),
  );
});

Deno.test("a download that breaks off leaves no file, and the next try succeeds", async () => {
  await using hub = await mockHub();
  hub.damage = (bytes) => bytes.subarray(0, 1000);
  await assert.rejects(openCheckpoint("me/tiny"), refusal(/does not match the Hub's checksum/));
  const left = readdirSync(hub.cache, { recursive: true });
  assert.deepEqual(left.filter((name) => /\.(safetensors|partial)$|[0-9a-f]{64}/.test(name)), []);
  hub.damage = (bytes) => bytes;
  assert.equal((await openCheckpoint("me/tiny")).shape.layers.length, 2);
});

Deno.test("unknown and gated models are told apart, and HF_TOKEN opens a gate", async () => {
  await using _hub = await mockHub();
  await assert.rejects(readShape("me/nothing"), refusal(/neither a folder nor a model on the Hub/));
  await assert.rejects(readShape("me/gated"), refusal(/gated.*HF_TOKEN/));
  using _token = withEnv({ HF_TOKEN: "hf_ok" });
  assert.equal((await readShape("me/gated")).family, "llama");
});

Deno.test("a Hub id cannot climb out of the cache", () => {
  for (const text of ["../x", "a/..", "/a/b", "a/b/c", ""]) {
    assert.equal(parseHubId(text), undefined);
  }
});
