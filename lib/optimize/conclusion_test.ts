import assert from "node:assert/strict";
import { madeUpResult } from "../report/testing.ts";
import { conclude, shownVariants } from "./conclusion.ts";
import { withGain } from "./gain.ts";

const [, q4, q4k, q8, f32] = madeUpResult("m").variants;
const stock = { ...q4k, method: "stock", engine: "llama.cpp" };
const FASTEST = { objective: "speed", limits: { max_quality_loss: 0.06 } };

Deno.test("a far faster variant that lost to the baseline is named, with its price", () => {
  const { choice, reasons } = conclude([f32, q4, q8], {
    objective: "quality",
    limits: { max_latency_ms: 100 },
  });
  assert.equal(choice.precision, "f32");
  assert.match(reasons[1], /^onnx q8 is 2.13 times as fast, for 0.2% higher perplexity/);
});

Deno.test("the stock file wins if it is best, and is only shown if it may not compete", () => {
  assert.equal(conclude([f32, stock, q8], FASTEST, { stock: 1 }).choice.method, "stock");
  const result = conclude([f32, stock, q8], FASTEST, { stock: 1, eligible: (at) => at !== 1 });
  assert.deepEqual([result.choice.precision, result.stock.method], ["q8", "stock"]);
  assert.deepEqual([result.variants.length, shownVariants(result).length], [2, 3]);
  assert.match(withGain(result).reasons[0], /0.75 times the speed of the stock Q4_K_M file/);
});

const like = (outcome, decode_ms_per_token, quality_loss, more = {}) => ({
  ...outcome,
  ...more,
  measured: { ...outcome.measured, decode_ms_per_token, quality_loss },
});
const onLathe = { engine: "lathe", settings: { ...stock.settings, engine: "lathe" } };

Deno.test("a choice never loses more than a rival that is as fast, and says if nothing was gained", () => {
  const field = (
    ms,
  ) => [f32, like(stock, 5, 0.018, onLathe), like(q4, ms, 0.022), like(stock, 9, 0.018)];
  const result = withGain(conclude(field(4.9), FASTEST, { stock: 1, peer: 3 }));
  assert.deepEqual([result.choice, result.gain], [
    result.stock,
    { over_stock: 1, over_peer: 1.8, basis: "steps" },
  ]);
  assert.match(result.reasons[0], /^Nothing was gained.*1.80 times its speed on llama.cpp/);
  assert.match(result.reasons.at(-1), /would have won, but it is hardly faster, and loses more/);
  assert.equal(conclude(field(4.5), FASTEST, { stock: 1 }).choice.precision, "q4");
});

Deno.test("chats decide between finalists, and the gain is theirs", () => {
  const chat = (ms_per_token) => ({ chat: { ms_per_token, tokens_per_step: 1 } });
  const field = [
    f32,
    like(stock, 5, 0.03, { ...onLathe, ...chat(4.8) }),
    like(q4, 4.6, 0.01, chat(4.5)),
    like(q8, 4.9, 0.02, chat(4.7)),
  ];
  const result = conclude(field, FASTEST, { stock: 1, chatMs: (at) => [undefined, 4.8, 4, 3][at] });
  assert.equal(result.choice.precision, "q8");
  assert.match(result.reasons.at(-1), /q4 would have won, but it was slower on chats/);
  const { gain } = withGain({ ...result, draft: { ms_per_token: 3, memory_bytes: 1 } });
  assert.deepEqual(gain, { over_stock: 1.6, basis: "chats" });
});

Deno.test("a wide gap that noise hides is no tie, and twins are told apart", () => {
  const slow = (threads) => ({ ...q8, threads, settings: { ...q8.settings, threads } });
  const said = (tie) =>
    conclude([f32, q4, slow(1), slow(2)], FASTEST, { tie: (_, b) => b > 1 && tie }).reasons;
  assert.match(said("too noisy")[1], /too noisy to tell .* --threads 1: 5 against 8 ms/);
  assert.match(said("equal")[2], /ties with onnx q8 with --threads 2/);
  assert.equal(new Set(said("equal")).size, said("equal").length);
});

Deno.test("a baseline is explained only if it may have lost something", () => {
  const last = (own) => conclude([{ ...f32, ...own }, q8], FASTEST).reasons.at(-1);
  assert.doesNotMatch(last({ precision: "bf16", method: "exact" }), /The baseline is/);
  assert.match(last({ precision: "f16", method: "nearest" }), /The baseline is onnx f16, since/);
});
