import assert from "node:assert/strict";
import { basename, join } from "node:path";
import { tempFolder } from "../../base/testing.ts";
import { mockHub } from "../../model/hub_testing.ts";
import { isGgufTarget, locateGguf } from "./source.ts";
import { SAMPLE_SPLITS, tinyGguf } from "./testing.ts";

Deno.test("repo:quant fetches that precision's files alone, and then needs no network", async () => {
  await using folder = await tempFolder();
  const single = await Deno.readFile(await tinyGguf(folder.path, "llama", "q8"));
  const splits = SAMPLE_SPLITS.map((path) => [`Q4_0/${basename(path)}`, Deno.readFileSync(path)]);
  await using hub = await mockHub();
  hub.add("acme/tiny-GGUF", {
    ...Object.fromEntries(splits),
    "tiny.q8_0.gguf": single,
    "mmproj-tiny-Q8_0.gguf": single,
    "tiny-BF16.gguf": single,
    "a-Q2_K.gguf": single,
    "b-Q2_K.gguf": single,
    "tiny-Q6_K-00001-of-00002.gguf": single,
  });

  const first = await locateGguf("acme/tiny-GGUF:Q4_0");
  assert.equal(basename(first), basename(SAMPLE_SPLITS[0]));
  assert.equal(hub.fetched().length, 2);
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
  const page = `https://huggingface.co/acme/tiny-GGUF/blob/main/${splits[1][0]}?download=true`;
  assert.equal(await locateGguf(page), first);

  hub.add("acme/tiny-GGUF@old", { "old-Q4_0.gguf": single });
  assert.equal(basename(await locateGguf("acme/tiny-GGUF@old:Q4_0")), "old-Q4_0.gguf");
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
