import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { join } from "node:path";
import * as fc from "fast-check";
import { tempHome } from "../base/testing.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { decodeOnThisThread } from "../runtimes/llama_cpp/decoder.ts";
import { tinyGguf } from "../runtimes/gguf/testing.ts";
import { readJson } from "../base/files.ts";
import { listTensors, readTensor, writeSafetensors } from "../model/safetensors.ts";
import { withKeys } from "../runtimes/gguf/keys_testing.ts";
import { compileEmbedder } from "./compile.ts";
import { type Embedder, loadEmbedder } from "./embedder.ts";
import { EmbeddingQueue, type EmbeddingRequest } from "./queue.ts";
import { findEmbedder } from "./target.ts";
import {
  cosine,
  referenceScores,
  referenceVectors,
  TINY_EMBEDDERS,
  tinyEmbedder,
  tinyReranker,
} from "./testing.ts";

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

const open = async (target: string, engine?: string) =>
  loadEmbedder(await findEmbedder(target), { threads: 1, engine });

/** Its vector is the tokens that it was given. */
const echoing = (passes: number[][] = []): Embedder => ({
  width: 300,
  vocabSize: 1000,
  contextTokens: 300,
  readTokens: 300,
  normalizes: false,
  frame: { before: [1], after: [2] },
  tokenize: (text) => Promise.resolve([...Buffer.from(text)]),
  encode(sequences) {
    passes.push(sequences.map(({ tokens }) => tokens.length));
    return Promise.resolve(sequences.map(({ tokens }) => Float32Array.from(tokens)));
  },
});

for (const name of Object.keys(TINY_EMBEDDERS)) {
  Deno.test(`a tiny ${name} gives the vectors of sentence-transformers, on both engines`, async () => {
    await using home = await tempHome();
    const folder = await tinyEmbedder(home.path, name);
    const { path: exact } = await compileEmbedder(folder, "f32");
    const { texts, vectors } = await referenceVectors(name);
    for (
      const [target, engine, tolerance] of [
        [exact, "lathe", 1e-4],
        [exact, "llama.cpp", 0.005],
        [folder, "lathe", 0.05],
        [folder, "llama.cpp", 0.05],
      ]
    ) {
      using embedder = await open(target, engine);
      const events = await run(embedder, { inputs: texts });
      assert.equal(events.length, texts.length);
      for (const { index, vector } of events) {
        const error = Math.hypot(...vector.map((value, i) => value - vectors[index][i]));
        assert.ok(error < tolerance * Math.hypot(...vectors[index]), `${engine}: ${error}`);
      }
    }
  });

  Deno.test(`a tiny ${name} gives the scores of sentence-transformers, and cuts as it does`, async () => {
    await using home = await tempHome();
    using reranker = await open(await tinyReranker(home.path, name));
    for (const { query, documents, scores } of await referenceScores(name)) {
      const events = await run(reranker, { inputs: documents, truncate: true, ranking: { query } });
      const errors = events.map(({ index, vector }) => Math.abs(vector[0] - scores[index]));
      assert.ok(errors.length === scores.length && Math.max(...errors) < 1e-4, `${errors}`);
      assert.match(events.at(-1).warning, /was cut after/);
    }
  });
}

Deno.test("an embedder takes 8 bits by default, but not if they would turn its vectors", async () => {
  await using home = await tempHome();
  const folder = await tinyEmbedder(home.path);
  assert.equal((await findEmbedder(folder)).precision, "q8");
  // The token table gets a large column that the position table takes out again.
  const path = join(folder, "model.safetensors");
  const tensors = listTensors(path).map((tensor) => {
    const shift = { word: 200, position: -200 }[/(\w+)_embeddings/.exec(tensor.name)?.[1]] ?? 0;
    const values = readTensor(tensor).map((value, i) => i % 32 ? value : value + shift);
    return { ...tensor, values: () => values };
  });
  writeSafetensors(path, tensors);
  assert.equal((await findEmbedder(folder)).precision, "f16");
});

Deno.test("a document that is too long scores as its best part, and none is cut unasked", async () => {
  await using home = await tempHome();
  using reranker = await open(await tinyReranker(home.path));
  // Beside this query, 26 tokens of a document fit.
  const [query, parts] = ["abc", ["a".repeat(26), "zyx".repeat(8) + " qq", "steel"]];
  const rank = (inputs, more = {}) => run(reranker, { inputs, ranking: { query, ...more } });
  const scores = (await rank(parts)).map(({ vector }) => vector[0]);
  for (const order of [[0, 1, 2], [1, 0, 2]]) {
    const text = order.map((at) => parts[at]).join(" ");
    const [whole] = await rank([text]);
    assert.deepEqual([whole.vector, whole.tokens], [[Math.max(...scores)], 32 + 32 + 11]);
    for (const limit of [{ maxParts: 1 }, { maxDocumentTokens: 26 }]) {
      const [cut] = await rank([text], limit);
      assert.deepEqual(cut.vector, [scores[order[0]]]);
      assert.equal(cut.warning, "documents[0] was cut after 26 tokens");
    }
  }
  const [[crowded], [huge]] = [
    await rank([parts[0]], { query: "q".repeat(15) }),
    await rank([" ".repeat(2 ** 18) + "a"]),
  ];
  assert.deepEqual([crowded.param, huge.param], ["query", "documents[0]"]);
});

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
  const folder = await tinyEmbedder(home.path);
  const path = join(home.path, "bert.gguf");
  await Deno.copyFile((await findEmbedder(folder)).path, path);
  const config = await readJson(join(folder, "config.json"));
  // BERT's normalizer takes a syllable apart into its letters.
  const own = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "▁a", "▁\u1112", "\u1161", "\u11ab"];
  const tokens = Array.from(
    { length: config.vocab_size },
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
  assert.deepEqual([embedder.frame, embedder.engine], [{ before: [2], after: [3] }, "lathe"]);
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
