import assert from "node:assert/strict";
import * as fc from "fast-check";
import { tempHome } from "../base/testing.ts";
import { compile } from "../variant/compile.ts";
import { loadVariant } from "../variant/target.ts";
import { argmax, type Feed, type LoadedModel, prefill } from "../runtimes/engine.ts";
import { babbles, type Script, scriptedModel } from "../runtimes/scripted.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { Generator } from "./generator.ts";
import type { GenerationRequest } from "./protocol.ts";
import { PATIENCE_STEPS } from "./scheduler.ts";

function harness(model: LoadedModel, slots: number, speculate = true) {
  const counts: Record<string, number> = {};
  const open: { text: string; resolve(text: string): void; reject(error: unknown): void }[] = [];
  const generator = new Generator(model, {
    slots,
    speculate,
    crash: (error) => open.forEach(({ reject }) => reject(error)),
    report({ events, counts: news }) {
      for (const [name, amount] of Object.entries(news)) {
        counts[name] = (counts[name] ?? 0) + amount;
      }
      for (const [id, event] of events) {
        if (event.type === "failed") open[id].reject(new Error(event.message));
        if (event.type !== "delta") continue;
        open[id].text += event.text;
        if (event.finish) open[id].resolve(open[id].text);
      }
    },
  });
  const ask = (prompt: string | number[], more: Partial<GenerationRequest> = {}) =>
    new Promise<string>((resolve, reject) => {
      const request = { prompts: [prompt], sampling: { temperature: 0 }, stream: true, ...more };
      generator.submit(open.push({ text: "", resolve, reject }) - 1, request);
    });
  return { ask, counts, [Symbol.asyncDispose]: () => generator.close() };
}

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
      async (all, slots, spare) => {
        let wake = () => {};
        const onStep = (feeds: readonly Feed[]) => (assert.ok(feeds.length <= slots), wake());
        await using run = harness(
          scriptedModel({ script: cycles, sequences: slots + spare, onStep }),
          slots,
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
    1,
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

Deno.test("a shared prefix is computed once, unless a request opts out", async () => {
  let fed = 0;
  const onStep = (feeds: readonly Feed[]) => void (fed += feeds.flatMap((f) => f.tokens).length);
  await using run = harness(scriptedModel({ script: babbles, onStep }), 3);
  const prefix = "p".repeat(100);
  await Promise.all([..."abc"].map((end) => run.ask(prefix + end, { maxTokens: 1 })));
  assert.equal(fed, 103);
  await run.ask(prefix, { maxTokens: 1, cachePrompt: false });
  assert.equal(fed, 203);
});

Deno.test("speculation saves steps on repeats, and rests when its guesses are wrong", async () => {
  const count = async (script: Script) => {
    let steps = 0;
    await using run = harness(scriptedModel({ script, onStep: () => void steps++ }), 1);
    await run.ask("abcdabcd", { maxTokens: 200 });
    return { steps, drafted: run.counts.drafted_tokens };
  };
  assert.ok((await count((tokens) => tokens.at(-4)!)).steps < 25);
  // Three tokens recur all the time, and what follows them never does.
  const misled = await count(({ length }) => length % 4 ? 97 + length % 4 : 128 + length / 4);
  assert.equal(misled.steps, 200);
  assert.ok(misled.drafted > 0 && misled.drafted < 40, `${misled.drafted} drafted`);
});

Deno.test("logits that are all NaN fail their own request only", async () => {
  const script: Script = (tokens) => tokens[0] ? 97 : Array(258).fill(NaN);
  await using run = harness(scriptedModel({ script }), 2);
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
    await using run = harness(model, 2);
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
