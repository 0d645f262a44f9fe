import assert from "node:assert/strict";
import OpenAI from "openai";
import { seededRandom } from "../../base/random.ts";
import { tempHome } from "../../base/testing.ts";
import { indices } from "../../math/matrix.ts";
import { openEncoderCheckpoint } from "../../model/encoder_checkpoint.ts";
import { tinyEncoder } from "../../model/encoder_testing.ts";
import { encoderTokenizer } from "../../model/encoder_tokenizer.ts";
import { inferTask } from "../../task/infer.ts";
import { examplesOf } from "../../task/testing.ts";
import { encoderStudents } from "../../train/encoder/students.ts";
import { openTrainedEncoder } from "../../variant/encoder_answers.ts";
import { cachedStudent } from "../../variant/student.ts";
import { studentWriter, tooLongForEncoder, trainEncoders } from "../../variant/trained_encoder.ts";
import { serve } from "../serve.ts";

const random = seededRandom(1);
const word = (letters) => indices(0, 3).map(() => letters[Math.floor(random() * 8)]).join("");
const ROWS = examplesOf(
  indices(0, 340).map((n) => {
    const who = n % 3 ? word("abcdefgh") : null;
    const words = [n % 2 ? "x" : "y", who ?? "", word("mnopqrst")];
    return [(n % 5 < 2 ? words : words.toReversed()).join(" "), { odd: n % 2 > 0, who }];
  }),
);

Deno.test("a trained encoder", async (t) => {
  await using home = await tempHome();
  const model = await tinyEncoder(home.path);
  const course = {
    id: "letters",
    task: inferTask(ROWS).encoder,
    training: ROWS.slice(0, 260),
    choice: ROWS.slice(260, 300),
    isRight: ({ answer }, text) => answer === text,
    seed: 1,
    threads: 1,
    checkpointFolder: home.path,
  };
  const unseen = ROWS.slice(300);
  const start = await openEncoderCheckpoint(model);
  const tokenizer = encoderTokenizer(start.tokenizerJson, model);
  // Random weights have more to learn than the recipe expects.
  const [student] = await Array.fromAsync(
    encoderStudents(start, tokenizer, { ...course, prune: 0.5 }, { learningRate: 5e-3, epochs: 6 }),
  );
  const variant = await cachedStudent(course, ["quick"], studentWriter(start, student));
  using encoder = await openTrainedEncoder(variant, { threads: 1 });
  const answers = await encoder.answer(unseen.map(({ messages }) => messages));

  await t.step("is right on new messages at half its size, and knows it", () => {
    assert.equal(variant.prune, 0.5);
    assert.ok(answers.filter(({ text }, at) => text === unseen[at].answer).length >= 38);
    assert.ok(answers.filter(({ confidence }) => confidence > 0.8 && confidence < 1).length >= 36);
  });

  await t.step("has the same weights for the same seed, also if it was stopped", async () => {
    const few = { ...course, training: ROWS.slice(0, 16), choice: [], prune: 0.5 };
    const weightsOf = async (checkpointFolder, signal?, reader = tokenizer) => {
      const own = { ...few, checkpointFolder: `${home.path}/${checkpointFolder}`, signal };
      const [last] = await Array.fromAsync(encoderStudents(start, reader, own, { epochs: 4 }));
      return [last.encoder.read("blk.0.ffn_up.weight"), last.heads];
    };
    const [stop, calls] = [new AbortController(), []];
    const encode = (text) => (calls.push(text) > 70 && stop.abort(), tokenizer.encode(text));
    await assert.rejects(weightsOf("b", stop.signal, { ...tokenizer, encode }), /abort/);
    assert.deepEqual(await weightsOf("b"), await weightsOf("a"));
  });

  await t.step("is written even with no time left, and is then found again", async () => {
    const late = {
      ...course,
      id: "late",
      deadlineMs: Date.now(),
      checkpointFolder: `${home.path}/c`,
    };
    const variants = await Array.fromAsync(trainEncoders(model, late));
    assert.deepEqual(variants.map(({ precision, prune }) => [precision, prune]), [["q8", 0]]);
    const again = await Array.fromAsync(trainEncoders(model, { ...late, training: [] }));
    assert.deepEqual(again, variants);
    const long = examplesOf([["a ".repeat(8000), "x"], ["a ".repeat(8200), "x"]]);
    assert.deepEqual(await tooLongForEncoder(model, course.task, long), [long[1]]);
  });

  await using server = await serve({ targets: [variant.path], port: 0, settings: { threads: 1 } });
  const client = new OpenAI({ baseURL: `${server.url}/v1`, apiKey: "none", maxRetries: 0 });
  const ask = (messages, more = {}) =>
    client.chat.completions.create({ model: "gpt-4o-mini", messages, ...more });

  await t.step("gives many clients at once the answers that it gives in process", async () => {
    const replies = await Promise.all(unseen.slice(0, 12).map(({ messages }) => ask(messages)));
    replies.forEach(({ choices: [choice], usage }, at) => {
      const { text, confidence, promptTokens } = answers[at];
      assert.deepEqual([choice.message.content, usage.prompt_tokens], [text, promptTokens]);
      assert.ok(Math.abs(choice.confidence - confidence) < 1e-3);
    });
  });

  await t.step("is not put off by what an old application sends with its message", async () => {
    const shots = [{ role: "system", content: "Be brief" }, ...unseen[0].messages];
    const messages = [...shots, { role: "assistant", content: "{}" }, ...unseen[1].messages];
    const stream = await ask(messages, {
      stream: true,
      temperature: 1.5,
      max_tokens: 1,
      stop: ['"'],
      response_format: { type: "json_object" },
    });
    const parts = await Array.fromAsync(stream, ({ choices }) => choices[0]?.delta.content ?? "");
    assert.equal(parts.join(""), answers[1].text);
  });

  await t.step("reads a long message to its end, and refuses a far longer one", async () => {
    const padded = (pairs, end) => [{ role: "user", content: "mno pqr ".repeat(pairs) + end }];
    const [x, y] = await Promise.all(["x", "y"].map((end) => ask(padded(7, end))));
    assert.equal(x.usage.prompt_tokens, 7 * 6 + 1 + 2 * 2);
    assert.notEqual(x.confidence, y.confidence);
    await assert.rejects(ask(padded(2000, "")), { status: 400, code: "context_length_exceeded" });
  });
});
