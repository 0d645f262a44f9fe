import assert from "node:assert/strict";
import * as fc from "fast-check";
import { seededRandom } from "../../base/random.ts";
import { tempHome } from "../../base/testing.ts";
import { tinyCheckpoint } from "../../model/testing.ts";
import { type Feed, type LoadedModel, prefill } from "../../runtimes/engine.ts";
import { babbles, says, type Script, scriptedModel } from "../../runtimes/scripted.ts";
import { compile } from "../../variant/compile.ts";
import { loadVariant } from "../../variant/target.ts";
import type { GenerationRequest } from "../protocol.ts";
import { harness } from "../testing.ts";
import { checkSameTokenizer } from "./draft_model.ts";
import { AnswerHistory } from "./lookup.ts";
import { StepCost } from "./step_cost.ts";

/** Sharper than `babbles`, as a real model is. */
const writes: Script = (tokens, tokenizer) =>
  (babbles(tokens, tokenizer) as Float32Array).map((logit) => logit < 0 ? -8 : logit ** 3);

/** A draft for `script` that has its logits wrong by up to `error`. */
const imitates = (script: Script, error: number): Script => (tokens, tokenizer) => {
  const random = seededRandom(tokens.length);
  return (script(tokens, tokenizer) as Float32Array).map((logit) => logit + error * random());
};

/** Times in milliseconds, by a step's tokens. */
const MEMORY_BOUND = (tokens: number) => Math.hypot(25, 3 * tokens);
const COMPUTE_BOUND = (tokens: number) => 5 + 20 * tokens;
const SMALL = (tokens: number) => MEMORY_BOUND(tokens) / 10;

/** Runs requests on a simulated clock with some jitter, `clients` at a time. */
async function simulate(
  { script = writes, draft = undefined as Script | undefined, cost = MEMORY_BOUND },
  { draftCost = SMALL, clients = 1, rounds = 3, prompt = "", speculate = true } = {},
  request: Partial<GenerationRequest> = {},
) {
  let ms = 0;
  /** For each round, the steps that the draft model took. */
  const draftSteps: number[] = [];
  const random = seededRandom(1);
  const timed = (script: Script, cost: (tokens: number) => number) =>
    scriptedModel({
      script,
      sequences: clients,
      contextTokens: 1024,
      onStep: (feeds) =>
        void (ms += cost(feeds.flatMap((feed) => feed.tokens).length) * (0.95 + random() / 10)),
    });
  await using run = harness(timed(script, cost), {
    slots: clients,
    speculate,
    draft: draft && timed(draft, (tokens) => {
      draftSteps[draftSteps.length - 1]++;
      return draftCost(tokens);
    }),
    now: () => ms,
  });
  for (let round = 0; round < rounds; round++) {
    draftSteps.push(0);
    await Promise.all(Array.from(
      { length: clients },
      (_, client) => run.ask(`${round} ${client}${prompt}`, { maxTokens: 100, ...request }),
    ));
  }
  return { ms, draftSteps, counts: run.counts };
}

/** Of decoding alone, since the time of a long prompt would hide any loss. */
async function speedup(...[models, options, request]: Parameters<typeof simulate>) {
  const plain = await simulate(models, { ...options, speculate: false }, request);
  const { counts } = await simulate(models, options, request);
  return plain.counts.decode_seconds / counts.decode_seconds;
}

/** A clock on which a step of `model` takes 20 ms and one of `draft` none, so that the draft is asked. */
function favouring(model: LoadedModel, draft?: LoadedModel) {
  const steps = [0, 0];
  for (const [which, { engine }] of (draft ? [model, draft] : [model]).entries()) {
    const step = engine.step.bind(engine);
    engine.step = (feeds) => (steps[which]++, step(feeds));
  }
  return { draft, now: () => 20 * steps[0], draftSteps: () => steps[1] };
}

Deno.test("drafts change no token or score, under any controls, grammar, load and preemption", async () => {
  const schema = { type: "object", properties: { word: { type: "string", maxLength: 9 } } };
  const tools = [{ name: "find", parameters: { ...schema, required: ["word"] } }];
  const request = fc.record({
    prompt: fc.string({ unit: fc.constantFrom(..."ab"), minLength: 1, maxLength: 150 }),
    maxTokens: fc.integer({ min: 1, max: 50 }),
    sampling: fc.record({
      seed: fc.nat(3),
      temperature: fc.constantFrom(0, 0.7, 3),
      topK: fc.constantFrom(0, 3),
      topP: fc.constantFrom(1, 0.8),
      frequencyPenalty: fc.constantFrom(0, 0.5),
    }),
    stop: fc.constantFrom([], ["e", "ab"]),
    logprobs: fc.constantFrom(undefined, 2),
    priority: fc.constantFrom("interactive" as const, "batch" as const),
    cachePrompt: fc.boolean(),
    constraint: fc.constantFrom(
      undefined,
      { kind: "schema" as const, schema },
      { kind: "tools" as const, tools, required: true, parallel: false },
    ),
  });
  const seen = { drafted_tokens: 0, accepted_draft_tokens: 0, preemptions: 0 };
  await fc.assert(
    fc.asyncProperty(fc.array(request, { minLength: 1, maxLength: 5 }), async (requests) => {
      const outputs = [];
      for (const speculate of [false, true]) {
        const words = ['{"', '":', "word"];
        let [ms, wake] = [0, () => {}];
        const onStep = () => (ms += 20, wake());
        await using run = harness(scriptedModel({ script: writes, words, sequences: 3, onStep }), {
          slots: 2,
          speculate,
          now: () => ms,
          // Its context is shorter than some of the texts.
          draft: scriptedModel({ script: imitates(writes, 6), words, contextTokens: 40 }),
        });
        const answers = [];
        for (const { prompt, ...rest } of requests) {
          answers.push(run.complete(prompt, rest));
          await Promise.race([new Promise<void>((resolve) => wake = resolve), answers.at(-1)]);
        }
        outputs.push(await Promise.all(answers));
        for (const name of speculate ? Object.keys(seen) : []) seen[name] += run.counts[name] ?? 0;
      }
      assert.deepEqual(outputs[1], outputs[0]);
    }),
    { seed: 1, numRuns: 30 },
  );
  assert.ok(seen.accepted_draft_tokens > 300 && seen.preemptions > 2, JSON.stringify(seen));
  assert.ok(seen.drafted_tokens > seen.accepted_draft_tokens + 100);
});

Deno.test("a draft leaves a real model's distribution as it is, and generous acceptance does not", async () => {
  await using home = await tempHome();
  const load = async (name: "llama" | "qwen3") => {
    const variant = await compile(await tinyCheckpoint(home.path, name), { runtime: "gguf" });
    return await loadVariant(variant, { threads: 1, sequences: 8, context_tokens: 16 });
  };
  await using model = await load("llama");
  await using draft = await load("qwen3");
  const letters = model.tokenizer.encode("x.3");
  const [prompt, temperature, samples] = [model.tokenizer.encode("Hi"), 2, 600];
  const logitBias = Object.fromEntries(letters.map((id) => [id, 99]));

  // The oracle: the chance of each text of three letters, from the logits alone.
  const chances = new Map<string, number>();
  const walk = async (ids: number[], chance: number) => {
    if (ids.length === 3) {
      return chances.set(ids.map((id) => "x.3"[letters.indexOf(id)]).join(""), chance);
    }
    model.engine.truncate(0, 0);
    const row = await prefill(model.engine, 0, [...prompt, ...ids]);
    const weights = letters.map((id) => Math.exp(row[id] / temperature));
    const total = weights.reduce((a, b) => a + b);
    for (const [i, id] of letters.entries()) await walk([...ids, id], chance * weights[i] / total);
  };
  await walk([], 1);

  const chiSquared = async ({ engine, tokenizer }: LoadedModel, generosity: number) => {
    for (const each of [engine, draft.engine]) for (let i = 0; i < 8; i++) each.truncate(i, 0);
    let ms = 0;
    const step = async (feeds: readonly Feed[]) => {
      const rows = await engine.step(feeds);
      ms += 20;
      // A drafted token wins where it is only nearly the best.
      feeds.forEach(({ tokens, logits }, i) =>
        tokens.slice(1).forEach((id, row) => {
          if (logits === "all") rows[i][row * engine.vocabSize + id] += generosity;
        })
      );
      return rows;
    };
    const watched = new Proxy(engine, {
      get: (_, key) =>
        key === "step"
          ? step
          : key === "batchInvariant" || (engine[key]?.bind?.(engine) ?? engine[key]),
    });
    await using run = harness({ ...model, engine: watched, tokenizer }, {
      slots: 8,
      draft,
      now: () => ms,
    });
    const texts = await Promise.all(
      Array.from(
        { length: samples },
        (_, seed) => run.ask(prompt, { maxTokens: 4, sampling: { temperature, logitBias, seed } }),
      ),
    );
    const { drafted_tokens, accepted_draft_tokens } = run.counts;
    assert.ok(accepted_draft_tokens > samples / 2 && drafted_tokens > accepted_draft_tokens);
    const counts = Map.groupBy(texts, (text) => text.slice(0, 3));
    return [...chances].reduce(
      (sum, [text, p]) =>
        sum + ((counts.get(text)?.length ?? 0) - samples * p) ** 2 / (samples * p),
      0,
    );
  };
  // With 26 degrees of freedom, chance exceeds 54.1 once in a thousand times.
  const [exact, generous] = [await chiSquared(model, 0), await chiSquared(model, 2)];
  assert.ok(exact < 54.1, `${exact}`);
  assert.ok(generous > 54.1, `${generous}`);
});

Deno.test("on Lathe's engine a quantized model gives the same scores with a draft as without", async () => {
  await using home = await tempHome();
  const checkpoint = await tinyCheckpoint(home.path, "llama");
  const load = async (precision: string) => {
    const variant = await compile(checkpoint, { runtime: "gguf", precision, method: "nearest" });
    return await loadVariant(variant, { threads: 2, sequences: 3, engine: "lathe" });
  };
  await using model = await load("q4");
  const answer = async (draft?: LoadedModel) => {
    const clock = favouring(model, draft);
    await using run = harness(model, { slots: 3, speculate: !!draft, ...clock });
    const outputs = await Promise.all(
      [0, 0.7, 1.5].map((temperature) =>
        run.complete("the rain", {
          maxTokens: 30,
          logprobs: 1,
          cachePrompt: false,
          sampling: { temperature, seed: 1, ignoreEos: true },
        })
      ),
    );
    assert.ok(!draft || (clock.draftSteps() > 10 && run.counts.accepted_draft_tokens > 50));
    return outputs;
  };
  const draft = await load("q8");
  const drafted = await answer(draft);
  // The two share their threads, which must outlive the draft.
  await draft[Symbol.asyncDispose]();
  assert.deepEqual(await answer(), drafted);
});

Deno.test("a good draft pays where steps of several tokens are cheap, greedy or not", async () => {
  for (const temperature of [0, 0.7]) {
    const gain = await speedup({ draft: imitates(writes, 4) }, {}, {
      sampling: { temperature, seed: 1 },
    });
    assert.ok(gain > 1.8, `${gain}`);
  }
});

Deno.test("speculation backs off where it cannot pay", async () => {
  const [good, wrong] = [imitates(writes, 4), imitates(writes, 1000)];
  // Three tokens recur all the time, and what follows them never does.
  const misleads: Script = (tokens, tokenizer) =>
    tokens.length % 2 ? 32 : writes(tokens, tokenizer);
  const long = { prompt: "x".repeat(800), rounds: 20 };
  // Each case, and then the same without its cause.
  const cases: Record<string, Parameters<typeof simulate>[]> = {
    "a draft that is wrong": [[{ draft: wrong }, { rounds: 8 }], [{ draft: good }]],
    "a draft as slow as the model": [[{ draft: good }, { draftCost: MEMORY_BOUND }]],
    "dear steps": [[{ draft: good, cost: COMPUTE_BOUND }, { rounds: 5 }]],
    "eight clients": [[{ draft: good, cost: COMPUTE_BOUND }, { clients: 8, rounds: 1 }]],
    "misleading repeats": [
      [{ script: misleads, cost: COMPUTE_BOUND }],
      [{ script: (tokens) => tokens.at(-2)! }],
    ],
    "long prompts and short answers": [
      [{ draft: good }, long, { maxTokens: 8 }],
      [{ draft: good }, { ...long, rounds: 1 }, { maxTokens: 200 }],
    ],
  };
  for (const [name, [losing, paying]] of Object.entries(cases)) {
    const gain = await speedup(...losing);
    assert.ok(gain > 0.97, `${name}: ${gain}`);
    if (paying) assert.ok(await speedup(...paying) > 1.3, `${name}, without that`);
  }
});

Deno.test("an answer that drafts badly costs little, though those before it drafted well", async () => {
  const draft: Script = (tokens, tokenizer) =>
    imitates(writes, tokens[0] < 48 + 2 ? 0 : 1000)(tokens, tokenizer);
  const msOf = async (rounds, speculate = true) =>
    (await simulate({ draft }, { rounds, speculate }, { maxTokens: 48 })).ms;
  const slowdown = (await msOf(3) - await msOf(2)) / await msOf(1, false);
  assert.ok(slowdown < 1.3, `${slowdown}`);
});

Deno.test("a draft that was given up is taken up again when it starts to be right", async () => {
  const draft: Script = (tokens, tokenizer) =>
    imitates(writes, tokens[0] < 48 + 2 ? 1000 : 0)(tokens, tokenizer);
  const { counts, draftSteps } = await simulate({ draft }, { rounds: 10 });
  assert.ok(draftSteps[1] < 20 && draftSteps[9] > 60, `${draftSteps}`);
  assert.ok(counts.accepted_draft_tokens > 400);
});

Deno.test("a repeat of the prompt goes through in few steps", async () => {
  const { counts } = await simulate({ script: (tokens) => tokens.at(-4)! }, {
    prompt: "abcdabcd",
    rounds: 1,
  });
  assert.ok(counts.decode_steps < 15, `${counts.decode_steps}`);
});

Deno.test("text that a grammar forces goes through in one step", async () => {
  const fed: string[] = [];
  const script = says('{"name": 1, "última": true}');
  const onStep = ([{ tokens }]: readonly Feed[]) =>
    void fed.push(tokens.map((id) => id === 258 ? "ú" : String.fromCharCode(id)).join(""));
  await using run = harness(scriptedModel({ script, words: ["ú"], onStep }), { slots: 1 });
  const properties = { name: { type: "integer" }, "última": { type: "boolean" } };
  const schema = { type: "object", properties, required: Object.keys(properties) };
  const constraint = {
    kind: "schema" as const,
    schema: { ...schema, additionalProperties: false },
  };
  assert.deepEqual(JSON.parse(await run.ask("?", { constraint })), {
    name: 1,
    "última": true,
  });
  assert.deepEqual(fed, ['?{"name":', " ", "1", ', "última":', " ", "true}"]);
});

Deno.test("a grammar that forces gigabytes is drafted a little at a time", async () => {
  const rules = Array.from({ length: 30 }, (_, i) => `r${i} ::= r${i + 1} r${i + 1}`);
  const grammar = ["root ::= r0", ...rules, 'r30 ::= "a"'].join("\n");
  await using run = harness(scriptedModel({ script: babbles }), { slots: 1 });
  const text = await run.ask("?", { constraint: { kind: "grammar", grammar }, maxTokens: 40 });
  assert.equal(text, "a".repeat(40));
  assert.ok(run.counts.decode_steps < 8);
});

Deno.test("earlier answers are drafted, but not from or for a request that opts out", async () => {
  const script = says("The quick brown fox jumps");
  await using run = harness(scriptedModel({ script }), { slots: 1 });
  const accepted = async (prompt: string, cachePrompt?: boolean) => {
    const before = run.counts.accepted_draft_tokens ?? 0;
    await run.ask(prompt, { cachePrompt });
    return (run.counts.accepted_draft_tokens ?? 0) - before;
  };
  assert.deepEqual([await accepted("1?", false), await accepted("2?")], [0, 0]);
  assert.ok(await accepted("3?") > 15);
  assert.equal(await accepted("4?", false), 0);
});

Deno.test("the store of answers forgets the oldest, and guesses nothing that it has lost", () => {
  const history = new AnswerHistory(64);
  const answer = (first: number) => Array.from({ length: 10 }, (_, i) => first + i);
  const guess = (first: number) =>
    history.guess([{ tokens: answer(first).slice(0, 5), completion: {} }])[0]?.token;
  for (let first = 100; first < 2000; first += 100) {
    history.release({ tokens: answer(first), generated: 9, finishReason: "stop" });
    for (let old = 100; old <= first; old += 100) {
      assert.equal(guess(old), first - old <= 500 ? old + 5 : undefined, `${old} after ${first}`);
    }
  }
});

Deno.test("a seeded request gets no draft on an engine where that could change it", async () => {
  const model = scriptedModel({ script: (tokens) => tokens.at(-4)! });
  Object.assign(model.engine, { batchInvariant: false });
  await using run = harness(model, { slots: 1 });
  await run.ask("abcdabcd", { maxTokens: 20, sampling: { seed: 1 } });
  assert.equal(run.counts.drafted_tokens, undefined);
  await run.ask("abcdabcd", { maxTokens: 20 });
  assert.ok(run.counts.drafted_tokens > 5);
});

Deno.test("a draft whose logits are NaN does no harm", async () => {
  const draft = scriptedModel({ script: () => Array(258).fill(NaN) });
  const model = scriptedModel({ script: says("[12, 3]") });
  const clock = favouring(model, draft);
  await using run = harness(model, { slots: 1, ...clock });
  for (const constraint of [undefined, { kind: "schema" as const, schema: { type: "array" } }]) {
    const before = clock.draftSteps();
    assert.equal(await run.ask("?", { constraint, cachePrompt: false }), "[12, 3]");
    assert.ok(clock.draftSteps() > before);
  }
});

Deno.test("a draft with another tokenizer is refused, and padding is not", () => {
  const tokenizer = (...words: string[]) => scriptedModel({ script: babbles, words }).tokenizer;
  checkSameTokenizer(tokenizer("ab"), tokenizer("ab", "[PAD]"));
  assert.throws(
    () => checkSameTokenizer(tokenizer("ab"), tokenizer("cd")),
    /another tokenizer.*token 258 is "cd" against "ab"/,
  );
  assert.throws(
    () => checkSameTokenizer(tokenizer(), tokenizer(...Array(1000).fill("a"))),
    /1258 tokens against 258/,
  );
});

Deno.test("the cost of a step is learned through stalls and a host that slows down", () => {
  for (const curve of [MEMORY_BOUND, COMPUTE_BOUND]) {
    const [cost, random] = [new StepCost(), seededRandom(1)];
    for (let step = 0; step < 400; step++) {
      const tokens = 1 + Math.floor(8 * random());
      const slowdown = (step < 200 ? 1 : 3) * (random() < 0.03 ? 10 : 0.95 + random() / 10);
      cost.observe(1, tokens, slowdown * curve(tokens));
    }
    for (const tokens of [2, 4, 8]) {
      const error = cost.ms(1, tokens) / cost.ms(1, 1) / (curve(tokens) / curve(1));
      assert.ok(Math.abs(error - 1) < 0.08, `${error} at ${tokens}`);
    }
    assert.ok(Math.abs(cost.ms(1, 1) / curve(1) - 3) < 0.4);
  }
});
