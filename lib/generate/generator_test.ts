import assert from "node:assert/strict";
import * as fc from "fast-check";
import { tempHome } from "../base/testing.ts";
import { compile } from "../variant/compile.ts";
import { loadVariant } from "../variant/target.ts";
import { argmax, type Feed, type LoadedModel, prefill } from "../runtimes/engine.ts";
import { babbles, type Script, scriptedModel } from "../runtimes/scripted.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { PATIENCE_STEPS } from "./scheduler.ts";
import { harness } from "./testing.ts";

/** One token at a time on one sequence, with no scheduler. */
async function greedy({ engine, tokenizer }: LoadedModel, prompt: number[], count: number) {
  engine.truncate(0, 0);
  const bytes = [];
  for (let next = prompt; count--;) {
    next = [argmax(await prefill(engine, 0, next))];
    if (tokenizer.stopIds.includes(next[0])) break;
    if (!tokenizer.isSpecial(next[0])) bytes.push(...tokenizer.tokenBytes(next[0]));
  }
  engine.truncate(0, 0);
  return new TextDecoder().decode(Uint8Array.from(bytes), { stream: true });
}

/** Goes round a short cycle, and strays from it at some points that depend on the whole history. */
const cycles: Script = (tokens, tokenizer) =>
  tokens.reduce((sum, token) => sum + token) % 11
    ? 97 + (tokens.at(-1)! + 1) % 5
    : babbles(tokens, tokenizer);

Deno.test("any mix of arrivals, priorities and shared prefixes gives each request its own text", async () => {
  const arrival = fc.record({
    shared: fc.nat(70),
    own: fc.array(fc.nat(2), { minLength: 1, maxLength: 40 }),
    maxTokens: fc.integer({ min: 1, max: 40 }),
    priority: fc.constantFrom("interactive" as const, "batch" as const),
    cachePrompt: fc.boolean(),
    afterSteps: fc.nat(6),
  });
  const seen: Record<string, number> = {};
  const arrivals = fc.array(arrival, { minLength: 1, maxLength: 8 });
  await fc.assert(
    fc.asyncProperty(
      arrivals,
      fc.integer({ min: 1, max: 3 }),
      fc.nat(1),
      fc.constantFrom(undefined, 256, 300),
      async (all, slots, spare, cacheTokens) => {
        let wake = () => {};
        const onStep = (feeds: readonly Feed[]) => (assert.ok(feeds.length <= slots), wake());
        await using run = harness(
          scriptedModel({ script: cycles, sequences: slots + spare, cacheTokens, onStep }),
          { slots },
        );
        const checks: Promise<void>[] = [];
        for (const { shared, own, afterSteps, ...request } of all) {
          const prompt = [...Array(shared).fill(7), ...own];
          const expected = await greedy(
            scriptedModel({ script: cycles }),
            prompt,
            request.maxTokens,
          );
          checks.push(run.ask(prompt, request).then((text) => assert.equal(text, expected)));
          for (let i = 0; i < afterSteps; i++) {
            await Promise.race([
              new Promise<void>((resolve) => wake = resolve),
              Promise.all(checks),
            ]);
          }
        }
        await Promise.all(checks);
        for (const [name, amount] of Object.entries(run.counts)) {
          seen[name] = (seen[name] ?? 0) +
            amount;
        }
      },
    ),
    { seed: 1, numRuns: 100 },
  );
  assert.ok(seen.preemptions > 10 && seen.cached_tokens > 100);
  assert.ok(seen.accepted_draft_tokens > 10 && seen.drafted_tokens > seen.accepted_draft_tokens);
});

Deno.test("a batch job finishes under interactive work that never lets up", async () => {
  let steps = 0;
  await using run = harness(
    scriptedModel({ script: babbles, sequences: 1, onStep: () => void steps++ }),
    { slots: 1 },
  );
  let done = false;
  const flood = [1, 2, 3].map(async (id) => {
    while (!done && steps < 2000) await run.ask([id], { maxTokens: 5 });
  });
  await run.ask("x".repeat(100), { priority: "batch", maxTokens: 20 });
  done = true;
  assert.ok(steps > PATIENCE_STEPS && steps < 6 * PATIENCE_STEPS, `${steps} steps`);
  await Promise.all(flood);
});

Deno.test("a request with many choices gives a slot to one that has none", async () => {
  const firsts: number[] = [];
  const onStep = (feeds: readonly Feed[]) => void firsts.push(...feeds.map((f) => f.tokens[0]));
  await using run = harness(scriptedModel({ script: () => 97, sequences: 3, onStep }), {
    slots: 2,
    speculate: false,
  });
  const many = run.ask([1], { n: 8, maxTokens: 100 });
  while (!run.counts.generated_tokens) await new Promise(setImmediate);
  assert.equal(await run.ask([2], { maxTokens: 20 }), "a".repeat(20));
  assert.ok(firsts.indexOf(2) < 40, `after ${firsts.indexOf(2)} tokens of others`);
  assert.equal(run.counts.preemptions, 1);
  await many;
});

Deno.test("brief requests pass a queue of long ones, and cannot starve them", async () => {
  await using run = harness(scriptedModel({ script: () => 97, sequences: 2 }), {
    slots: 1,
    speculate: false,
  });
  const ended: string[] = [];
  const long = ["x".repeat(150), "y"].map(async (prompt) => {
    assert.equal(await run.ask(prompt, { maxTokens: 40 }), "a".repeat(40));
    ended.push("long");
  });
  const flood = [1, 2, 3].map(async (id) => {
    while (ended.length < 150) ended.push(await run.ask([id], { maxTokens: 1 }));
  });
  await Promise.all([...long, ...flood]);
  assert.ok(ended.indexOf("long") > 30 && ended.lastIndexOf("long") < 100, ended.join());
});

Deno.test("a shared prefix is computed once, unless a request opts out", async () => {
  let fed = 0;
  const onStep = (feeds: readonly Feed[]) => void (fed += feeds.flatMap((f) => f.tokens).length);
  await using run = harness(scriptedModel({ script: babbles, onStep }), { slots: 3 });
  const prefix = "p".repeat(100);
  await Promise.all([..."abc"].map((end) => run.ask(prefix + end, { maxTokens: 1 })));
  assert.equal(fed, 103);
  await run.ask(prefix, { maxTokens: 1, cachePrompt: false });
  assert.equal(fed, 203);
});

Deno.test("no prefix passes between scopes or from a private request, in the model or its draft", async () => {
  for (
    const [first, second, shares] of [
      [{ cacheScope: "a" }, { cacheScope: "a" }, true],
      [{ cacheScope: "a" }, { cacheScope: "b" }, false],
      [{ cachePrompt: false }, {}, false],
    ] as const
  ) {
    for (const together of [false, true]) {
      const reads = [0, 0];
      let ms = 0;
      const [model, draft] = [0, 1].map((which) =>
        scriptedModel({
          script: babbles,
          onStep(feeds) {
            ms += which ? 1 : 50;
            reads[which] += feeds.flatMap(({ tokens }) => tokens).filter((id) => id === 7).length;
          },
        })
      );
      await using run = harness(model, { slots: 2, draft, now: () => ms });
      const ask = (more: object, end: number) =>
        run.ask([...Array(100).fill(7), end], { maxTokens: 40, ...more });
      const earlier = ask(first, 1);
      if (together) { while (!reads[1]) await new Promise(setImmediate); }
      else await earlier;
      await Promise.all([earlier, ask(second, 2)]);
      assert.deepEqual(reads, shares ? [100, 100] : [200, 200]);
    }
  }
});

Deno.test("echo scores each token of a prompt, cached or preempted or not", async () => {
  const prompt = Array.from({ length: 200 }, (_, i) => 97 + i * i % 26);
  const model = scriptedModel({ script: babbles, sequences: 1, contextTokens: 203 });
  const expected = prompt.slice(1).map((token, at) => {
    const row = [...babbles(prompt.slice(0, at + 1), model.tokenizer) as Float32Array];
    return row[token] - Math.log(row.reduce((sum, logit) => sum + Math.exp(logit), 0));
  });
  await using run = harness(model, { slots: 1 });
  const plain = await run.complete(prompt, { maxTokens: 3, logprobs: 1 });
  for (const maxTokens of [0, 3]) {
    const { prompt_tokens: before } = run.counts;
    const scored = run.complete(prompt, { echo: true, logprobs: 1, maxTokens, priority: "batch" });
    for (let turn = 0; turn < 3; turn++) await new Promise(setImmediate);
    await run.ask("another", { maxTokens: 1 });
    const { text, tokens, logprobs: [first, ...rest] } = await scored;
    assert.equal(text, String.fromCharCode(...prompt) + plain.text.slice(0, maxTokens));
    assert.deepEqual([tokens, first.logprob, first.bytes], [maxTokens, null, [97]]);
    assert.ok(expected.every((logprob, at) => Math.abs(rest[at].logprob - logprob) < 1e-6));
    assert.deepEqual(rest.slice(expected.length), plain.logprobs.slice(0, maxTokens));
    assert.equal(run.counts.prompt_tokens, before + 207);
  }
  assert.equal(run.counts.preemptions, 2);
  const full = await run.complete([...prompt, 1, 2, 3], { echo: true, logprobs: 0, maxTokens: 0 });
  assert.equal(full.logprobs.length, 203);
  assert.equal(await run.ask([97], { maxTokens: 0 }), "");
});

Deno.test("logits that are all NaN fail their own request only", async () => {
  const script: Script = (tokens) => tokens[0] ? 97 : Array(258).fill(NaN);
  await using run = harness(scriptedModel({ script }), { slots: 2 });
  const [bad, good] = [run.ask([0]), run.ask([1], { maxTokens: 3 })];
  await assert.rejects(bad, /no usable logits/);
  assert.equal(await good, "aaa");
});

for (const runtime of ["onnx", "gguf"] as const) {
  Deno.test(`on ${runtime}, batching, preemption, forks and drafts keep plain decoding's text`, async () => {
    await using home = await tempHome();
    const variant = await compile(await tinyCheckpoint(home.path, "llama"), { runtime });
    await using model = await loadVariant(variant, { threads: 1, sequences: 3 });
    const prompts = [3, 4, 5, 6, 7].map((n) =>
      Array.from({ length: 12 * n }, (_, i) => 60 + i % 9)
    );
    const expected = [];
    for (const prompt of prompts) expected.push(await greedy(model, prompt, 40));
    await using run = harness(model, { slots: 2 });
    const ask = (prompt: number[], index: number) =>
      run.ask(prompt, { maxTokens: 40, priority: index < 2 ? "batch" : "interactive" });
    const texts = prompts.slice(0, 2).map(ask);
    while (!run.counts.generated_tokens) await new Promise(setImmediate);
    texts.push(...prompts.slice(2).map((prompt) => ask(prompt, 2)));
    assert.deepEqual(await Promise.all(texts), expected);
    for (const [index, prompt] of prompts.entries()) {
      assert.equal(await ask(prompt, 2), expected[index]);
    }
    assert.ok(run.counts.preemptions && run.counts.cached_tokens && run.counts.drafted_tokens);
  });
}
