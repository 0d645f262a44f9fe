import assert from "node:assert/strict";
import { shapeFromConfig } from "../../model/config.ts";
import { QWEN3_5_2B } from "../../model/published.ts";
import { byteCount } from "../../runtimes/gguf/types.ts";
import { ESTIMATE_TYPE } from "../../runtimes/native/estimates.ts";
import { loadLibrary } from "../../runtimes/native/library.ts";
import { stateShapes } from "../../runtimes/native/recurrence.ts";
import { stateBytes } from "../../runtimes/native/recurrent_state.ts";
import { shapeFacts } from "../../store/facts.ts";
import { memoryNeed } from "./memory_need.ts";

Deno.test("a model's need counts what the engine keeps for recurrent states and for its head", async () => {
  const shape = shapeFromConfig(QWEN3_5_2B, "Qwen3.5-2B");
  const facts = { ...shapeFacts(shape), runtime: "gguf", precision: "q4_k_m", bytes: 1e9 };
  const need = (changes) =>
    memoryNeed([{ ...facts, decoder: { ...facts.decoder, ...changes } }], { sequences: 4 });
  const states = stateBytes(stateShapes(await loadLibrary(), shape), 4);
  const share = (need({}) - need({ stateValues: 0 })) / states;
  assert.ok(share >= 1 && share < 1.1, `${share}`);
  assert.equal(
    need({}) - need({ width: 0 }),
    byteCount(ESTIMATE_TYPE, shape.vocabSize * shape.width),
  );
});
