import assert from "node:assert/strict";
import { join } from "node:path";
import { shippedPath } from "../lib/base/paths.ts";
import { runLathe, tempHome } from "../lib/base/testing.ts";
import { exportFor } from "../lib/export/export.ts";
import { writeSyntheticCheckpoint } from "../lib/model/synthetic.ts";
import { TINY_CONFIGS, tinyCheckpoint } from "../lib/model/testing.ts";
import { readResult, saveResult } from "../lib/optimize/choice.ts";
import { buildDrafts, withDraft } from "../lib/optimize/draft.ts";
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
  const result = await withDraft(
    { ...stored, choice: { ...stored.choice, path, runtime, settings } },
    drafts,
  );
  const { draft } = result;
  await saveResult("key", result);

  await t.step("optimize measures it, and reports it", () => {
    assert.ok(draft.tokens_per_step >= 1 && draft.memory_bytes >= draft.bytes);
    assert.ok(Math.abs(draft.speedup * draft.ms_per_token / draft.plain_ms_per_token - 1) < 0.01);
    assert.match(result.reasons.at(-1), /drafts for it, in .* more: .* tokens a step/);
    const section = choicePage(result).sections.find(({ title }) => title === "Speculation");
    assert.match(`${section.blocks[0]}`, /Tokens\/s without/);
  });

  await t.step("one form has a cut head, and keeps it when it is opened again", async () => {
    const cut = await resolveTarget(drafts.at(-1).path);
    await using loaded = await loadDraft(cut, cut, { threads: 1 });
    const [logits] = await loaded.engine.step([{ sequence: 0, tokens: [5], logits: "last" }]);
    assert.equal(logits.findIndex((logit) => logit < -1000), Math.ceil(logits.length / 3));
  });

  await t.step("it counts against the limit on memory", async () => {
    const limits = { max_memory_bytes: result.choice.measured.peak_memory_bytes + draft.bytes - 1 };
    const tight = await withDraft({ ...result, draft: undefined, limits }, [
      await resolveTarget(draft.path),
    ]);
    assert.equal(tight.draft, undefined);
    assert.match(tight.warnings.at(-1), /No draft fits/);
  });

  await t.step("it is served with the choice, and with an export of it", async () => {
    const folder = join(home.path, "exported");
    await exportFor(result.choice.path, folder);
    for (const what of ["choice", folder]) {
      await using server = await serve({ ...options, targets: [what] });
      const { complete, get, metric } = caller(server.url);
      await complete({ prompt: "the rain", max_tokens: 20, ignore_eos: true });
      assert.equal((await get("/v1/models")).data[0].draft, "tiny-llama");
      assert.ok(await metric("tokens_per_step") >= 1);
      assert.ok(
        await metric("tokens_per_second") > 0 && await metric("plain_tokens_per_second") > 0,
      );
    }
  });

  await t.step("one with another tokenizer is refused", async () => {
    const other = join(home.path, "other");
    await writeSyntheticCheckpoint(other, { ...TINY_CONFIGS.llama, vocab_size: 1024 });
    const { path } = await compile(other, { runtime: "gguf" });
    const { code, stderr } = await runLathe(["serve", "--draft", path, "--port", "0"]);
    assert.equal(code, 2);
    assert.match(stderr, /error: The draft has another tokenizer than the model/);
  });
});
