import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { join } from "node:path";
import * as fc from "fast-check";
import { tempHome } from "../base/testing.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { decodeOnThisThread } from "../runtimes/llama_cpp/decoder.ts";
import { tinyGguf } from "../runtimes/gguf/testing.ts";
import { listTensors } from "../model/safetensors.ts";
import { withKeys } from "../runtimes/gguf/keys_testing.ts";
import { writeBertGguf } from "./bert.ts";
import { type Embedder, loadEmbedder } from "./embedder.ts";
import { EmbeddingQueue, type EmbeddingRequest } from "./queue.ts";
import { findEmbedder } from "./target.ts";
import { cosine, referenceVectors, TINY_EMBEDDERS, tinyEmbedder } from "./testing.ts";

decodeOnThisThread();

/** Gives every event in the order of its report, with its vector as numbers. */
async function run(embedder: Embedder, ...requests: EmbeddingRequest[]) {
  const [events, done] = [[], Promise.withResolvers<void>()];
  const queue = new EmbeddingQueue(embedder, {
    report(news, waiting) {
      for (const [id, event] of news) {
        const { buffer } = Uint8Array.from(Buffer.from(event.vector ?? "", "base64"));
        events.push({ id, ...event, vector: [...new Float32Array(buffer)] });
      }
      if (!waiting) done.resolve();
    },
    crash: done.reject,
  });
  requests.forEach((request, id) => queue.submit(id, request));
  await done.promise;
  return events;
}

const open = async (target: string) => loadEmbedder(await findEmbedder(target), { threads: 1 });

/** Its vector is the tokens that it was given. */
const echoing = (passes: number[][] = []): Embedder => ({
  width: 300,
  vocabSize: 1000,
  contextTokens: 300,
  normalizes: false,
  frame: { before: [1], after: [2] },
  tokenize: (text) => [...Buffer.from(text)],
  encode(sequences) {
    passes.push(sequences.map(({ length }) => length));
    return Promise.resolve(sequences.map((tokens) => Float32Array.from(tokens)));
  },
});

for (const name of Object.keys(TINY_EMBEDDERS)) {
  Deno.test(`a tiny ${name} gives the vectors of sentence-transformers`, async () => {
    await using home = await tempHome();
    using embedder = await open(await tinyEmbedder(home.path, name));
    const { texts, vectors } = await referenceVectors(name);
    const events = await run(embedder, { inputs: texts });
    assert.equal(events.length, texts.length);
    for (const { index, vector } of events) {
      const error = Math.hypot(...vector.map((value, i) => value - vectors[index][i]));
      assert.ok(error < 0.005 * Math.hypot(...vectors[index]), `${texts[index]}: ${error}`);
    }
  });
}

Deno.test("a decoder's GGUF file with a pooling type embeds, and forgets each pass", async () => {
  await using home = await tempHome();
  const path = await tinyGguf(home.path, "llama");
  assert.equal(await findEmbedder(path), undefined);
  assert.equal(await findEmbedder(await tinyCheckpoint(home.path)), undefined);
  const withPooling = (type) => withKeys(path, { "llama.pooling_type": ["u32", type] });
  using embedder = await open(await withPooling(3));
  const [alone] = await run(embedder, { inputs: ["the rain"] });
  const [other, batched] = await run(embedder, { inputs: ["so it is", "the rain"] });
  assert.ok(
    cosine(alone.vector, batched.vector) > 0.9999 && cosine(alone.vector, other.vector) < 0.9,
  );
  assert.equal((await embedder.tokenize("<|im_end|>")).length, 1);
  await assert.rejects(findEmbedder(await withPooling(4)), /ranks or classifies/);
});

Deno.test("a GGUF file's WordPiece vocabulary splits Korean as the tokenizers library does", async () => {
  await using home = await tempHome();
  const { checkpoint } = await findEmbedder(await tinyEmbedder(home.path));
  const path = join(home.path, "bert.gguf");
  writeBertGguf(path, { model: "", ...checkpoint }, checkpoint.weightPaths.flatMap(listTensors));
  // BERT's normalizer takes a syllable apart into its letters.
  const own = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "▁a", "▁\u1112", "\u1161", "\u11ab"];
  const tokens = Array.from(
    { length: checkpoint.config.vocab_size },
    (_, id) => own[id] ?? `x${id}`,
  );
  using embedder = await open(
    await withKeys(path, {
      "tokenizer.ggml.model": ["string", "bert"],
      "tokenizer.ggml.tokens": ["string", tokens],
      "tokenizer.ggml.token_type": ["i32", tokens.map((_, id) => id < 4 ? 3 : 1)],
      ...Object.fromEntries(
        ["unknown", "padding", "bos", "seperator"].map((
          role,
          id,
        ) => [`tokenizer.ggml.${role}_token_id`, ["u32", id]]),
      ),
      "tokenizer.ggml.mask_token_id": ["u32", 1],
    }),
  );
  assert.deepEqual(await embedder.tokenize("Á 한 [SEP] ?"), [4, 5, 6, 7, 3, 0]);
  assert.deepEqual(embedder.frame, { before: [2], after: [3] });
});

Deno.test("truncate: false refuses what the model's library would cut", async () => {
  const [cut, refused] = await run(
    { ...echoing(), readTokens: 4 },
    { inputs: ["abc"] },
    { inputs: ["abc"], truncate: false },
  ).then((events) => events.sort((a, b) => a.id - b.id));
  assert.deepEqual([cut.vector, refused.code], [[1, 97, 98, 2], "context_length_exceeded"]);
});

Deno.test("ids whose tokenizer cannot be told are refused", async () => {
  // In cl100k_base these spell "hello", which is one token there.
  const [letters] = await run(echoing(), { inputs: [[71, 68, 75, 75, 78]] });
  const unframed = { ...echoing(), frame: { before: [], after: [] } };
  const [either] = await run(unframed, { inputs: [[5, 6]] });
  for (const { message } of [letters, either]) assert.match(message, /which tokenizer/);
});

Deno.test("what would give other vectors than the model's own is refused", async () => {
  await using home = await tempHome();
  const module = (kind: string) => ({ type: kind, path: kind === "Pooling" ? "1_Pooling" : "" });
  for (
    const [file, change, cause] of [
      ["modules.json", () => ["Transformer", "Pooling", "Dense"].map(module), /Pooling, Dense/],
      ["modules.json", () => ({}), /modules.json is malformed/],
      [
        "1_Pooling/config.json",
        (old) => ({ ...old, pooling_mode_max_tokens: true }),
        /by mean,max/,
      ],
      ["config.json", (old) => ({ ...old, hidden_act: "relu" }), /hidden_act/],
      ["config.json", (old) => ({ ...old, num_hidden_layers: 3 }), /lacks encoder.layer.2/],
      ["config.json", (old) => ({ ...old, vocab_size: 9 }), /calls for floats in \[9,32\]/],
    ] as const
  ) {
    const folder = await tinyEmbedder(home.path);
    const old = JSON.parse(await Deno.readTextFile(join(folder, file)));
    await Deno.writeTextFile(join(folder, file), JSON.stringify(change(old)));
    await assert.rejects(open(folder), { name: "InputError", message: cause });
  }
});

Deno.test("every input gets its own vector once, in passes that fit", async () => {
  const text = fc.integer({ min: 0, max: 298 }).map((length) => "a".repeat(length));
  await fc.assert(
    fc.asyncProperty(fc.array(fc.array(text, { minLength: 1 }), { minLength: 1 }), async (all) => {
      const passes = [];
      const events = await run(echoing(passes), ...all.map((inputs) => ({ inputs })));
      const lengths = all.map((_, id) =>
        events.filter((e) => e.id === id).map((e) => e.vector.length - 2)
      );
      assert.deepEqual(lengths, all.map((inputs) => inputs.map(({ length }) => length)));
      assert.ok(passes.every((pass) => pass.reduce((a, b) => a + b) <= 300));
    }),
    { seed: 1, numRuns: 30 },
  );
});

Deno.test("a short request does not wait for a long one, and a bad one harms no other", async () => {
  const long = { inputs: Array(50).fill("a".repeat(200)) };
  const bad = [{ inputs: ["a".repeat(299)] }, { inputs: ["a"], dimensions: 301 }, {
    inputs: [[1, 1000, 2]],
  }];
  const events = await run(echoing(), long, { inputs: ["b"] }, ...bad);
  assert.ok(events.findIndex(({ id }) => id === 1) < 6);
  assert.equal(events.filter(({ id }) => id === 0).length, 50);
  assert.deepEqual(events.filter(({ type }) => type === "failed").map((e) => [e.code, e.param]), [
    ["context_length_exceeded", "input[0]"],
    ["invalid_value", "dimensions"],
    ["invalid_value", "input[0]"],
  ]);
});

Deno.test("a cut text keeps its frame, and ids without a frame are OpenAI's", async () => {
  // tiktoken's cl100k_base spells "hello world" so.
  const inputs = ["a".repeat(99_999), [1, 7, 2], [15339, 1917]];
  const [cut, own, foreign] = await run(echoing(), { inputs, truncate: true });
  assert.deepEqual(cut.vector, [1, ...Array(298).fill(97), 2]);
  assert.deepEqual(own.vector, [1, 7, 2]);
  assert.deepEqual(foreign.vector, [1, ...Buffer.from("hello world"), 2]);
});
