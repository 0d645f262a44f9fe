import assert from "node:assert/strict";
import { GpuError } from "../../base/errors.ts";
import { harness } from "../../generate/testing.ts";
import { babbles, scriptedModel } from "../scripted.ts";
import { assertSurvivesCutsAndForks } from "../suite.ts";
import { loadWithFallback } from "./fallback.ts";

/** With as many tokens as the suite feeds. */
const MODEL = { script: babbles, words: Array.from({ length: 62 }, (_, at) => `w${at}`) };

/** A model whose GPU throws `error` after so many steps, and the causes that the CPU was given. */
async function failingAfter(steps: number, error: Error = new GpuError("lost")) {
  const causes = [];
  const onStep = () => {
    if (steps-- <= 0) throw error;
  };
  const model = await loadWithFallback(
    () => Promise.resolve(scriptedModel({ ...MODEL, gpuShare: 1, onStep })),
    (cause) => (causes.push(cause.message), Promise.resolve(scriptedModel(MODEL))),
  );
  return { model, causes };
}

Deno.test("a GPU that is lost at any step changes no logits, through cuts and forks", async () => {
  for (const steps of [0, 1, 9, 40, 70]) {
    const { model: { engine }, causes } = await failingAfter(steps);
    assert.equal(engine.gpuShare, 1);
    await assertSurvivesCutsAndForks(engine, 0);
    assert.deepEqual([causes, engine.gpuShare], [["lost"], 0]);
  }
});

Deno.test("requests that run or wait when a GPU is lost get their whole answers", async () => {
  const answers = async (steps) => {
    const { model, causes } = await failingAfter(steps);
    await using run = harness(model, { slots: 2 });
    const request = { maxTokens: 20, stream: true, sampling: { seed: 3 } };
    const prompts = ["abc ".repeat(50), "abc abd", "b", "c"];
    const all = await Promise.all(prompts.map((prompt) => run.complete(prompt, request)));
    return { texts: all.map(({ text }) => text), causes };
  };
  const { texts } = await answers(Infinity);
  assert.deepEqual(await answers(12), { texts, causes: ["lost"] });
});

Deno.test("a fault that is not the GPU's is not hidden", async () => {
  const { model, causes } = await failingAfter(0, new Error("a bug"));
  await assert.rejects(model.engine.step([{ sequence: 0, tokens: [1], logits: "last" }]), /a bug/);
  assert.deepEqual(causes, []);
});
