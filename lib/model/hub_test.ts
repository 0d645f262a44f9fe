import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { basename, join } from "node:path";
import * as fc from "fast-check";
import { withEnv } from "../base/testing.ts";
import { modelName, openCheckpoint, readShape } from "./checkpoint.ts";
import { listRepo } from "./hub.ts";
import { hubUrl } from "./hub_settings.ts";
import { loadTokenizer } from "./tokenizer.ts";
import { parseHubId } from "./hub_id.ts";
import { filesIn, mockHub } from "./hub_testing.ts";
import { writeSyntheticCheckpoint } from "./synthetic.ts";
import { TINY_CONFIGS } from "./testing.ts";

const refusal = (message) => ({ name: "InputError", message });
const SHARD = "model-1-of-2.safetensors";
const isShard = ({ url }) => url.endsWith(SHARD);
const busy = (status, headers = { "retry-after": "0" }) => new Response(null, { status, headers });

/** With one sharded model, `me/tiny`. */
async function tinyHub() {
  const hub = await mockHub();
  await writeSyntheticCheckpoint(join(hub.home, "repo"), TINY_CONFIGS.llama, { shards: 2 });
  const files = filesIn(join(hub.home, "repo"));
  hub.add("me/tiny", files);
  const ranges = () => hub.requests.filter(({ path }) => path.endsWith(SHARD)).map((r) => r.range);
  /** Answers the next requests for the shard with these in turn. */
  const faults = (...answers) => {
    hub.intercept = (request, usual) => (isShard(request) && answers.shift()?.(usual)) || usual;
  };
  return Object.assign(hub, { files, shard: files[SHARD], ranges, faults });
}

Deno.test("a shape needs only config.json, and a cached model needs no network", async () => {
  await using hub = await tinyHub();
  // As some mirrors advise. It is more than a timer can hold.
  using _patient = withEnv({ HF_HUB_ETAG_TIMEOUT: "1500000000" });
  await readShape("me/tiny");
  assert.deepEqual(hub.fetched(), ["config.json"]);
  const { fingerprint } = await openCheckpoint("me/tiny");
  await hub.stop();
  const again = await openCheckpoint("https://huggingface.co/me/tiny/tree/main");
  assert.deepEqual([again.model, again.fingerprint], ["me/tiny", fingerprint]);
  await assert.rejects(openCheckpoint("me/other"), refusal(/^Cannot download me\/other from .*$/));
});

Deno.test("a branch, a pull request or a commit gives that revision, and leaves main alone", async () => {
  await using hub = await tinyHub();
  const revised = (id, tokens) => {
    const config = JSON.stringify({ ...TINY_CONFIGS.llama, max_position_embeddings: tokens });
    return hub.add(id, { ...hub.files, "config.json": new TextEncoder().encode(config) });
  };
  const commit = revised("me/tiny@v1.5", 100);
  revised("me/tiny@refs/pr/7", 200);
  const expected = {
    "https://huggingface.co/me/tiny/tree/v1.5": 100,
    "me/tiny": 256,
    [`me/tiny@${commit}`]: 100,
    "hf.co/me/tiny/tree/refs%2Fpr%2F7/": 200,
    "hf.co/me/tiny/blob/refs/pr/7/config.json": 200,
  };
  const openAll = async () => {
    for (const [model, tokens] of Object.entries(expected)) {
      assert.equal((await openCheckpoint(model)).shape.contextTokens, tokens, model);
    }
  };
  await openAll();
  await assert.rejects(readShape("me/tiny@v9"), refusal(/me\/tiny has no branch.* v9/));
  await hub.stop();
  await openAll();
  assert.equal(hub.ranges().length, 1);
  assert.equal(modelName("https://huggingface.co/me/tiny/tree/v1.5?x=1"), "me/tiny@v1.5");
  assert.equal(modelName("https://huggingface.co/gpt2/tree/main"), "gpt2");
  assert.throws(() => modelName("hf.co/me/tiny/tree/main/checkpoint-500"), refusal(/subfolder/));
});

Deno.test("a snapshot that another tool cached in part is completed, at its own commit", async () => {
  await using hub = await tinyHub();
  const template = (text) => ({ "chat_template.jinja": new TextEncoder().encode(text) });
  hub.add("me/tiny", { ...hub.files, ...template("the cached commit's") });
  const weights = Object.keys(hub.files).filter((file) => file.includes("safetensors"));
  await (await listRepo("me/tiny")).download([...weights, "config.json", "tokenizer.json"]);
  hub.add("me/tiny", { ...hub.files, ...template("a later commit's") });
  {
    using _offline = withEnv({ HF_HUB_OFFLINE: "1" });
    await assert.rejects(openCheckpoint("me/tiny"), refusal(/lacks tokenizer_config.json/));
  }
  const { folder } = await openCheckpoint("me/tiny");
  assert.equal((await loadTokenizer(folder)).chatTemplate, "the cached commit's");
  hub.requests.length = 0;
  await openCheckpoint("me/tiny");
  assert.deepEqual(hub.requests, []);

  // An earlier release kept no record of the files that a model does not have.
  await Deno.remove(join(folder, "../../.no_exist"), { recursive: true });
  await hub.stop();
  await openCheckpoint("me/tiny");
});

Deno.test("of a mirror that lists one commit and serves another, the served one is taken", async () => {
  await using hub = await tinyHub();
  const listing = await (await fetch(`${hubUrl()}/api/models/me/tiny/tree/main`)).text();
  const config = JSON.stringify({ ...TINY_CONFIGS.llama, max_position_embeddings: 100 });
  const served = hub.add("me/tiny", {
    ...hub.files,
    "config.json": new TextEncoder().encode(config),
  });
  hub.intercept = ({ url }, usual) =>
    url.includes("/revision/")
      ? Response.json({ sha: "a".repeat(40) })
      : url.includes("/tree/main")
      ? new Response(listing)
      : usual;
  const { shape, folder } = await openCheckpoint("me/tiny");
  assert.deepEqual([shape.contextTokens, basename(folder)], [100, served]);
  await hub.stop();
  assert.equal((await openCheckpoint("me/tiny")).folder, folder);
});

Deno.test("a busy Hub is asked again, five times at most", async () => {
  await using hub = await tinyHub();
  const answers = [busy(429, { ratelimit: '"api";r=0;t=0' }), busy(503)];
  hub.intercept = (_, usual) => answers.shift() ?? usual;
  await readShape("me/tiny");

  hub.intercept = (request, usual) => isShard(request) ? busy(429) : usual;
  await assert.rejects(openCheckpoint("me/tiny"), refusal(/model-1-of-2.* answered 429/));
  assert.equal(hub.ranges().length, 6);
  hub.faults(() => busy(429, { "retry-after": "86400" }));
  await assert.rejects(openCheckpoint("me/tiny"), refusal(/answered 429/));
  hub.faults(() => busy(429), () => busy(502));
  await openCheckpoint("me/tiny");
});

Deno.test("a download that is cut or stalls goes on from where it stopped", async () => {
  await using hub = await tinyHub();
  using _impatient = withEnv({ HF_HUB_DOWNLOAD_TIMEOUT: "0.5" });
  const cut = Math.floor(0.86 * hub.shard.length);
  const stalling = new ReadableStream({
    start: (to) => to.enqueue(hub.shard.slice(cut, cut + 99)),
  });
  hub.faults(
    () => new Response(hub.shard.slice(0, cut)),
    () => new Response(stalling, { status: 206 }),
  );
  const { folder } = await openCheckpoint("me/tiny");
  assert.deepEqual([...new Set(hub.ranges())], [null, `bytes=${cut}-`, `bytes=${cut + 99}-`]);
  assert.deepEqual(await Deno.readFile(join(folder, SHARD)), hub.shard);
});

Deno.test("a later run resumes, and starts over if what it found was wrong", async () => {
  for (const [wrong, expected] of [[false, ["bytes=999-"]], [true, ["bytes=999-", null]]]) {
    await using hub = await tinyHub();
    const start = wrong ? new Uint8Array(999) : hub.shard.slice(0, 999);
    hub.faults(() => new Response(start), () => busy(400));
    await assert.rejects(openCheckpoint("me/tiny"), refusal(/next run resumes/));
    hub.requests.length = 0;
    await openCheckpoint("me/tiny");
    assert.deepEqual(hub.ranges(), expected);
  }
});

Deno.test("a server may ignore the range, but wrong bytes never get a file's name", async () => {
  await using hub = await tinyHub();
  hub.faults(() => new Response(hub.shard.toReversed()));
  await assert.rejects(openCheckpoint("me/tiny"), refusal(/does not match its checksum/));
  const left = readdirSync(join(hub.cache, "models--me--tiny"), { recursive: true });
  assert.deepEqual(left.filter((name) => /\.safetensors$|[0-9a-f]{64}/.test(name)), []);
  hub.faults(() => new Response(hub.shard.slice(0, 999)), () => new Response(hub.shard));
  await openCheckpoint("me/tiny");
});

Deno.test("weights that were cut in the cache are fetched again", async () => {
  await using hub = await tinyHub();
  const path = join((await openCheckpoint("me/tiny")).folder, SHARD);
  await Deno.truncate(await Deno.realPath(path), 5000);
  await openCheckpoint("me/tiny");
  assert.deepEqual(await Deno.readFile(path), hub.shard);
});

Deno.test("two downloads at once fetch a file once", async () => {
  await using hub = await tinyHub();
  await Promise.all([openCheckpoint("me/tiny"), openCheckpoint("me/tiny")]);
  assert.deepEqual(hub.ranges(), [null]);
});

Deno.test("a token is found where huggingface_hub finds it", async () => {
  await using hub = await mockHub();
  await Deno.writeTextFile(join(hub.home, "token"), "hf_login\r\n");
  await Deno.writeTextFile(join(hub.home, "other"), "hf_other\n");
  for (
    const [variables, expected] of [
      [{ HF_HUB_CACHE: join(hub.home, "far", "away") }, "Bearer hf_login"],
      [{ HF_TOKEN_PATH: join(hub.home, "other") }, "Bearer hf_other"],
      [{ HUGGING_FACE_HUB_TOKEN: "hf_old" }, "Bearer hf_old"],
      [{ HF_TOKEN: " of-a-mirror\n", HUGGING_FACE_HUB_TOKEN: "hf_old" }, "Bearer of-a-mirror"],
      [{ HF_HUB_DISABLE_IMPLICIT_TOKEN: "1" }, null],
    ]
  ) {
    using _variables = withEnv(variables);
    await assert.rejects(
      readShape("me/nothing"),
      refusal(/neither a folder nor a model on the Hub/),
    );
    assert.equal(hub.requests.at(-1).authorization, expected);
  }
});

Deno.test("the token goes with every request to the Hub, and not to where it redirects", async () => {
  await using hub = await tinyHub();
  using _token = withEnv({ HF_TOKEN: "hf_ok" });
  const seen = [];
  await using storage = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, (request) => {
    seen.push(request.headers.get("authorization"));
    return new Response(hub.shard);
  });
  hub.faults(() => Response.redirect(`http://127.0.0.1:${storage.addr.port}/blob`));
  await openCheckpoint("me/tiny");
  assert.ok(hub.requests.every(({ authorization }) => authorization === "Bearer hf_ok"));
  assert.deepEqual(seen, [null]);
});

Deno.test("each way in which a gate shows says how to get access", async () => {
  await using hub = await tinyHub();
  const advice = refusal(/gated.* accept its terms at http:.*\/me\/tiny, and set HF_TOKEN/);
  const masked = async (usual) =>
    new Response((await usual.text()).replace(/[0-9a-f]{64}/g, "*".repeat(64)));
  for (
    const intercept of [
      () => busy(401),
      (request, usual) => isShard(request) ? busy(401) : usual,
      ({ url }, usual) => url.includes("/tree/") ? masked(usual) : usual,
    ]
  ) {
    hub.intercept = intercept;
    await assert.rejects(openCheckpoint("me/tiny"), advice);
  }
  using _token = withEnv({ HF_TOKEN: "hf_ok" });
  await assert.rejects(openCheckpoint("me/tiny"), refusal(/check that your token/));
});

Deno.test("a Hub id cannot climb out of the cache", () => {
  for (const text of ["../x", "a/..", "/a/b", "a/b/c", "", "a/b@", "hf.co/a/b/tree/..%2Fx"]) {
    assert.equal(parseHubId(text), undefined, text);
  }
  const piece = fc.constantFrom("a", "/", ".", "..", "@", "%2F", "%2e", "\\", "%");
  fc.assert(
    fc.property(fc.constantFrom("a/b@", "hf.co/a/b/commit/"), fc.array(piece), (start, pieces) => {
      const revision = pieces.join("").replaceAll("/", start.includes("@") ? "/" : "%2F");
      const [, parsed = "main"] = parseHubId(start + revision)?.split("@") ?? [];
      assert.equal(join("/refs", parsed), `/refs/${parsed}`);
    }),
    { seed: 1, numRuns: 500 },
  );
});
