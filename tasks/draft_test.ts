import assert from "node:assert/strict";
import { join } from "node:path";
import { shippedPath } from "../lib/base/paths.ts";
import { runLathe, tempHome } from "../lib/base/testing.ts";
import { timeSpeculation } from "../lib/measure/speculation.ts";
import { exportFor } from "../lib/export/export.ts";
import { writeSyntheticCheckpoint } from "../lib/model/synthetic.ts";
import { TINY_CONFIGS, tinyCheckpoint } from "../lib/model/testing.ts";
import { readResult, saveResult } from "../lib/optimize/choice.ts";
import { bestDraft, buildDrafts } from "../lib/optimize/draft.ts";
import { parseOptions } from "../lib/optimize/options.ts";
import { choicePage } from "../lib/report/choice_page.ts";
import { serve } from "../lib/server/serve.ts";
import { caller } from "../lib/server/testing.ts";
import { compile } from "../lib/variant/compile.ts";
import { loadDraft } from "../lib/variant/draft.ts";
import { resolveTarget } from "../lib/variant/target.ts";

Deno.test("a draft goes with the choice", async (t) => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "llama");
  const options = { port: 0, settings: { threads: 1 } };
  const { path, runtime } = await compile(model, { runtime: "gguf" });
  const stored = await readResult(shippedPath("lib/optimize/testdata/choice_v1.json"));
  const drafts = await buildDrafts(parseOptions({ draft: model, method: "quick" }));
  const settings = { threads: 1, sequences: 1, context_tokens: 128, gpu_layers: 0 };
  const rules = { isNamed: true, roomBytes: 8e9, maxMs: Infinity };
  const variant = await resolveTarget(path);
  const timed = await timeSpeculation({ variant, settings, drafts: drafts.slice(0, 1) });
  const { draft } = bestDraft(drafts, timed, rules);
  const result = { ...stored, choice: { ...stored.choice, path, runtime, settings }, draft };
  await saveResult("key", result);

  const timing = (ms_per_token, memory_bytes, hard_text_ms_per_token = 10) => ({
    ...{ tokens_per_step: 2.5, acceptance: 0.75, plain_ms_per_token: 10, hard_text_ms_per_token },
    ...{ ms_per_token, speedup: 10 / ms_per_token, memory_bytes },
  });

  await t.step("a limit on latency holds on text that drafts badly", () => {
    const timings = [timing(4, 1e6, 13), timing(6, 1e6, 11)];
    assert.equal(bestDraft(drafts, timings, { ...rules, maxMs: 12 }).draft.ms_per_token, 6);
    const tight = bestDraft(drafts, timings, { ...rules, maxMs: 10 });
    assert.equal(tight.draft, undefined);
    assert.match(tight.warnings[0], /drafts badly it takes 13 ms/);
    assert.ok(draft.hard_text_ms_per_token > 0);
  });

  await t.step("the fastest form that fits is taken, and its figures are reported", () => {
    const timings = [timing(8, 1e6), timing(4, 9e9), timing(5, 2 ** 21), timing(6, 1e6)];
    const best = { ...result, ...bestDraft(drafts, timings, rules) };
    assert.deepEqual([best.draft.path, best.draft.speedup], [drafts[2].path, 2]);
    assert.match(
      best.reasons.at(-1),
      /q4 drafts for it, in 2.00 MiB more: 2.50 tokens a step, and 5.00 ms a token against 10.00/,
    );
    const section = choicePage(best).sections.find(({ title }) => title === "Speculation");
    assert.match(`${section.blocks[0]}`, /with the draft\D+200\D+Tokens\/s without\D+100\D/);
  });

  await t.step("one form has a cut head, and keeps it when it is opened again", async () => {
    const cut = await resolveTarget(drafts.at(-1).path);
    await using loaded = await loadDraft(cut, cut, { threads: 1 });
    const [logits] = await loaded.engine.step([{ sequence: 0, tokens: [5], logits: "last" }]);
    assert.equal(logits.findIndex((logit) => logit < -1000), Math.ceil(logits.length / 3));
  });

  await t.step("it counts against the limit on memory", () => {
    const tight = bestDraft(drafts, timed, { ...rules, roomBytes: draft.bytes - 1 });
    assert.equal(tight.draft, undefined);
    assert.match(tight.warnings.at(-1), /No draft fits/);
  });

  await t.step("it is served with the choice, and with an export of it", async () => {
    const folder = join(home.path, "exported");
    await exportFor(result.choice.path, folder);
    const answer = async (more) => {
      await using server = await serve({ ...options, ...more });
      const { complete, get } = caller(server.url);
      const { text } = await complete({ prompt: "the rain", max_tokens: 20, ignore_eos: true });
      return [(await get("/v1/models")).data[0].draft, text];
    };
    const [none, text] = await answer({ targets: ["choice"], speculate: false });
    assert.ok(!none && text);
    for (const target of ["choice", folder]) {
      assert.deepEqual(await answer({ targets: [target] }), ["tiny-llama", text]);
    }
  });

  // Only the engine's process can tell, so this also shows that an export's draft gets there.
  await t.step("one with another tokenizer is refused", async () => {
    const other = join(home.path, "other");
    await writeSyntheticCheckpoint(other, { ...TINY_CONFIGS.llama, vocab_size: 1024 });
    const { id, path } = await compile(other, { runtime: "gguf" });
    await Deno.remove(join(home.path, "exported", "draft"), { recursive: true });
    await exportFor(id, join(home.path, "exported", "draft"));
    for (const args of [["--draft", path], [join(home.path, "exported")]]) {
      const { code, stderr } = await runLathe(["serve", ...args, "--port", "0"]);
      assert.equal(code, 2);
      assert.match(stderr, /error: The draft has another tokenizer than the model/);
    }
  });
});
