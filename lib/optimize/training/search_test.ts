import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { homePath } from "../../base/paths.ts";
import { seededRandom } from "../../base/random.ts";
import { tempHome, withEnv } from "../../base/testing.ts";
import { exportFor } from "../../export/export.ts";
import { compile } from "../../jobs/compile.ts";
import { evaluate } from "../../jobs/evaluate.ts";
import { optimize } from "../../jobs/optimize.ts";
import { serve } from "../../jobs/serve.ts";
import { tinyEncoder } from "../../model/encoder_testing.ts";
import { writeSyntheticCheckpoint } from "../../model/synthetic.ts";
import { TINY_CONFIGS } from "../../model/testing.ts";
import { renderPage } from "../../report/page.ts";
import { trainingPage } from "../../report/training_page.ts";
import { lastChoice, readResult } from "../choice.ts";
import { targetOf } from "../target.ts";

const TEAMS = { aaa: "billing", mmm: "shipping", zzz: "<b>access</b>" };

/** A word in each message gives its team away, unless the labels are drawn at random. */
async function writeTickets(path: string, count: number, { extra = "", isNoise = false } = {}) {
  const random = seededRandom(count);
  const pick = (items) => items[Math.floor(random() * items.length)];
  const rows = Array.from({ length: count }, () => {
    const [word, team] = pick(Object.entries(TEAMS));
    const filler = Array.from({ length: 3 }, () => pick("bcdefghijk")).join("");
    return `${word} ${filler},${isNoise ? pick(Object.values(TEAMS)) : team}\n`;
  });
  await Deno.writeTextFile(path, `text,team\n${extra}${rows.join("")}`);
  return path;
}

/** Its context has room for a prompt with examples. */
async function tinyDecoder(parent: string) {
  const config = { ...TINY_CONFIGS.llama, max_position_embeddings: 1024 };
  await writeSyntheticCheckpoint(join(parent, "decoder"), config);
  return join(parent, "decoder");
}

function offline(home: string) {
  return withEnv({ HF_HUB_CACHE: join(home, "hub"), HF_HUB_OFFLINE: "1" });
}

for (const kind of ["encoder", "decoder"]) {
  Deno.test(`${kind}s are trained on examples, chosen, served, graded and exported`, async () => {
    await using home = await tempHome();
    using _ = offline(home.path);
    const model = await (kind === "encoder" ? tinyEncoder(home.path) : tinyDecoder(home.path));
    const extra = ",billing\nno answer,\naaa x,billing\naaa x,shipping\n";
    const examples = await writeTickets(join(home.path, "a.csv"), 200, { extra });
    const options = { model, examples, threads: 1 };
    const result = await optimize(options);
    const { choice, task, commonest, examples: counts } = result;
    assert.equal(choice.kind, kind);
    assert.equal(choice.trained.accuracy, task.accuracy);
    assert.ok(task.accuracy > 0.8 && commonest.accuracy < 0.6, `${task.accuracy}`);
    assert.deepEqual([counts.no_message.lines, counts.no_answer.lines], [[2], [3]]);
    assert.deepEqual(counts.conflicting.lines, [4, 5]);
    assert.equal(counts.training + counts.choice + counts.report + counts.held_out_repeats, 202);
    assert.equal(result.prompted?.model, kind === "decoder" ? model : undefined);
    assert.deepEqual(readdirSync(homePath("training")), []);
    const page = await Deno.readTextFile(result.report);
    assert.ok(page.includes("&lt;b&gt;access") && !page.includes("<b>access"));
    assert.equal((await optimize(options)).time, result.time);

    const graded = await evaluate("choice", {
      prompts: await writeTickets(join(home.path, "b.csv"), 60),
      threads: 1,
    });
    assert.ok(graded.accuracy > 0.8 && graded.trained_on > 0 && graded.trained_on < 60);
    await exportFor("choice", join(home.path, "out"));
    await using server = await serve({ targets: [join(home.path, "out")], port: 0, drain_s: 0 });
    const reply = await (await fetch(`${server.url}/v1/chat/completions`, {
      method: "POST",
      body: JSON.stringify({ messages: [{ role: "user", content: "mmm kbc" }] }),
    })).json();
    assert.equal(reply.choices[0].message.content, "shipping");
    assert.doesNotMatch(await (await fetch(`${server.url}/policy`)).text(), /shipping/);
  });
}

Deno.test("labels that cannot be learnt miss --min-accuracy, with a learning curve and no choice", async () => {
  await using home = await tempHome();
  using _ = offline(home.path);
  const examples = await writeTickets(join(home.path, "a.csv"), 100, { isNoise: true });
  const model = await tinyEncoder(home.path);
  const result = await optimize({ model, examples, min_accuracy: "95%", threads: 1 });
  assert.equal(result.choice, null);
  assert.match(result.infeasibility.message, /--min-accuracy 95.0%.*unlikely to be enough/);
  assert.equal(result.learning_curve.length, 2);
  assert.equal(await lastChoice(), undefined);
  assert.equal(readdirSync(homePath("variants")).length, result.variants.length);

  const { trained, prune, path } = await compile(model, { examples, prune: 0.5 });
  assert.ok(prune > 0.3 && existsSync(path) && trained.accuracy < 0.8);
  assert.equal(trained.rows, result.examples.training);
});

Deno.test("options that would be ignored with examples, or without them, are refused by name", async () => {
  const refusals = [
    [() => optimize({ examples: "a.csv", max_kl: 0.1 }), /--max-kl cannot be used with --examples/],
    [() => optimize({ min_accuracy: 0.9 }), /--min-accuracy needs --examples/],
    [() => optimize({ teacher: "a/b" }), /--teacher needs --examples/],
    [() => compile("a/b", { examples: "a.csv", max_size: "1GB" }), /--max-size cannot be used/],
    [() => compile("a/b", { seed: 1 }), /--seed needs --examples/],
  ];
  for (const [run, message] of refusals) await assert.rejects(run, { name: "InputError", message });
});

Deno.test("a choice stored in format 2 still gives its settings and its page", async () => {
  const result = await readResult(
    fileURLToPath(new URL("../testdata/choice_v2.json", import.meta.url)),
  );
  assert.equal(targetOf(result).serving.concurrency, 8);
  assert.match(await renderPage(trainingPage(result)), /right answer to 100.0% of 13 rows/);
});
