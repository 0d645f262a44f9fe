import assert from "node:assert/strict";
import { dirname, join } from "node:path";
import { showProgress } from "../base/progress.ts";
import { tempHome, withEnv } from "../base/testing.ts";
import { checkSameTokenizer } from "../generate/speculation/draft_model.ts";
import { openCheckpoint } from "../model/checkpoint.ts";
import { filesIn, mockHub } from "../model/hub_testing.ts";
import { writeSyntheticCheckpoint } from "../model/synthetic.ts";
import { TINY_CONFIGS } from "../model/testing.ts";
import { argmax, type LoadedModel, prefill } from "../runtimes/engine.ts";
import { distill, LIKELIEST, type ModelAnswer } from "../train/draft/distill.ts";
import { compile } from "../variant/compile.ts";
import { withVocabularyOf, writeDraft } from "../variant/draft_made.ts";
import { loadVariant } from "../variant/target.ts";
import { readManifest, type Variant } from "../variant/variant.ts";
import { modelAnswers } from "./draft_answers.ts";
import { findDrafts } from "./draft_search.ts";
import { DONOR, siblingsOf } from "./draft_starts.ts";
import { distilled } from "./draft_training.ts";
import { type Options, parseOptions } from "./options.ts";

const EXACT = { precision: "f32", method: "nearest" } as const;

async function tiny(parent: string, vocab_size: number, more = {}): Promise<string> {
  const folder = join(parent, `model-${vocab_size}-${Object.values(more)}`);
  await writeSyntheticCheckpoint(folder, { ...TINY_CONFIGS.llama, vocab_size, ...more });
  return folder;
}

function load(variant: Variant, sequences = 1): Promise<LoadedModel> {
  return loadVariant(variant, { threads: 1, sequences });
}

async function logitsAfter({ engine }: LoadedModel, tokens: number[]): Promise<Float32Array> {
  engine.truncate(0, 0);
  return (await prefill(engine, 0, tokens)).slice();
}

Deno.test("a draft is found for a large choice", async (t) => {
  await using home = await tempHome();
  await using hub = await mockHub();
  const small = await compile(await tiny(home.path, 1000));
  const choice = { ...small, bytes: 2e9, parameters: 3e9, bits_per_weight: 5 };
  const said: string[] = [];
  using stack = new DisposableStack();
  const { error } = console;
  console.error = (text) => said.push(`${hub.requests.length} ${text}`);
  showProgress(true);
  stack.defer(() => (showProgress(false), console.error = error));
  const find = (options: Options = {}, room = {}, model = choice) => {
    said.length = hub.requests.length = 0;
    const request = parseOptions({ method: "quick", ...options });
    return findDrafts(request, model, { bytes: Infinity, seconds: Infinity, built: [], ...room });
  };

  await t.step("a refused download, or being offline, is no failure", async () => {
    assert.deepEqual(await find(), []);
    assert.match(said.at(-1)!, /warning: Going on without HuggingFaceTB/);
    using _ = withEnv({ HF_HUB_OFFLINE: "1" });
    assert.deepEqual([await find(), hub.requests], [[], []]);
  });

  hub.add(DONOR.model, filesIn(await tiny(home.path, 320)));
  await t.step("nothing is fetched where no draft is wanted, or none would fit", async () => {
    for (const ask of [[{ draft: false }], [{}, { bytes: 1e6 }], [{}, {}, small]] as const) {
      assert.deepEqual([await find(...ask), hub.requests], [[], []]);
    }
  });

  await t.step("with no sibling, the donor is announced, and gets the vocabulary", async () => {
    const [draft, ...others] = await find();
    assert.match(said[0], /^0 Downloading HuggingFaceTB\/SmolLM2-135M-Instruct.*--no-draft/);
    assert.deepEqual([draft.model, draft.drafts_for, others], [DONOR.model, choice.model, []]);
    await using model = await load(small);
    await using loaded = await load(draft);
    checkSameTokenizer(model.tokenizer, loaded.tokenizer);
  });

  await t.step("a sibling that the user has is taken, unless its tokens differ", async () => {
    const files = filesIn(await tiny(home.path, 1000, { num_hidden_layers: 1 }));
    const swapped = new TextDecoder().decode(files["tokenizer.json"])
      .replace('"!":33', '"!":35').replace('"#":35', '"#":33');
    hub.add("own/other", { ...files, "tokenizer.json": new TextEncoder().encode(swapped) });
    hub.add("own/sibling", files);
    for (const model of ["own/other", "own/sibling"]) await openCheckpoint(model);
    assert.deepEqual((await find()).map(({ model }) => model), ["own/sibling"]);
    assert.deepEqual(hub.requests, []);
  });

  await t.step("a draft with a new vocabulary can be trained and written", async () => {
    const start = await withVocabularyOf(small.path, await openCheckpoint(DONOR.model));
    const { trained, ...student } = await distilled(start, small, parseOptions({}), 1);
    assert.ok(trained.tokens >= trained.rows && trained.rows > 0, JSON.stringify(trained));
    const draft = await writeDraft(student, "q5", { trained });
    assert.deepEqual((await readManifest(dirname(draft.path))).trained, trained);
    await using loaded = await load(draft);
    assert.ok((await logitsAfter(loaded, [999])).every(Number.isFinite));
  });

  await t.step("a known family's sibling is of that family, and small enough", async () => {
    const first = async (family: string, vocabSize: number, parameters: number) => {
      const layout = { shape: { family, vocabSize } };
      return (await siblingsOf({ ...choice, parameters, layout } as Variant))[0]?.model;
    };
    assert.equal(await first("llama", 49152, 1.7e9), DONOR.model);
    assert.equal(await first("qwen2", 152064, 14e9), "Qwen/Qwen2.5-0.5B-Instruct");
    assert.equal(await first("qwen3", 151936, 8e9), "Qwen/Qwen3-0.6B");
    assert.equal(await first("smollm3", 128256, 3e9), undefined);
  });
});

Deno.test("a model with a new vocabulary scores the tokens that it had as before", async () => {
  await using home = await tempHome();
  const [from, to] = [await tiny(home.path, 320), await tiny(home.path, 1000)];
  const padded = await tiny(home.path, 1024, { bos_token_id: 997, eos_token_id: 999 });
  await Deno.copyFile(join(to, "tokenizer.json"), join(padded, "tokenizer.json"));
  const moved = await withVocabularyOf((await compile(padded)).path, await openCheckpoint(from));
  await using before = await load(await compile(from, EXACT));
  await using after = await load(await writeDraft(moved, "f32", {}));
  // The special tokens come last, so they have moved.
  const [old, now] = await Promise.all(
    [before, after].map((model) =>
      logitsAfter(model, model.tokenizer.encode("<|im_start|>1, 2", { parseSpecial: true }))
    ),
  );
  for (let id = 0; id < 320; id++) {
    assert.ok(Math.abs(old[id] - now[id < 317 ? id : id + 680]) < 1e-3, `token ${id}`);
  }
  const [[longer], [first]] = [after, before].map(({ tokenizer }) => tokenizer.encode("no"));
  const mean = old.reduce((sum, logit) => sum + logit / old.length, 0);
  const share = (now[longer] - mean) / (old[first] - mean);
  assert.ok(longer > 320 && share > 0.5 && share < 0.99, `${longer}: ${share}`);

  const smaller = await withVocabularyOf((await compile(from)).path, await openCheckpoint(to));
  await using cut = await load(await writeDraft(smaller, "f32", {}));
  checkSameTokenizer(before.tokenizer, cut.tokenizer);
  assert.equal((await logitsAfter(cut, [5])).length, 320);
});

Deno.test("a draft that is distilled on a model's answers guesses them better", async () => {
  await using home = await tempHome();
  await using model = await load(await compile(await tiny(home.path, 320), EXACT), 4);
  const prompts = Array.from({ length: 64 }, (_, at) => [7, 8, 9, 10 + at % 4]);
  const options = { maxTokens: 12, temperature: 0.2, isLate: () => false };
  const answers = await Array.fromAsync(modelAnswers(model, prompts, options));
  assert.equal(answers.length, prompts.length);
  const agreement = async (guesser: LoadedModel, some: ModelAnswer[]) => {
    const hits = [];
    for (const { prompt, answer, likeliest } of some) {
      for (const at of answer.keys()) {
        const logits = await logitsAfter(guesser, [...prompt, ...answer.slice(0, at)]);
        hits.push(argmax(logits) === likeliest[LIKELIEST * at]);
      }
    }
    return hits.filter(Boolean).length / hits.length;
  };
  const heldOut = answers.splice(-8);
  assert.equal(await agreement(model, heldOut), 1);

  const start = await openCheckpoint(await tiny(home.path, 320, { hidden_size: 128 }));
  const trained = {
    ...start,
    ...await distill(start, answers, { threads: 1 }),
    fingerprint: "new",
  };
  const shares = [];
  for (const each of [start, trained]) {
    await using draft = await load(await writeDraft(each, "f32", {}));
    shares.push(await agreement(draft, heldOut));
  }
  assert.ok(shares[1] > shares[0] + 0.2, `${shares}`);
});
