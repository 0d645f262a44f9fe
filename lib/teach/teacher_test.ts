import assert from "node:assert/strict";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { digest } from "../base/files.ts";
import { tempHome } from "../base/testing.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { answerWithTeacher } from "./teacher.ts";

const LABEL = { enum: ["card", "pin"] };
const RECORD = {
  type: "object",
  properties: { label: LABEL, urgent: { type: "boolean" } },
  required: ["label"],
};

const rowsOf = (...texts) =>
  texts.map((content, at) => ({ line: at + 1, messages: [{ role: "user", content }], rest: {} }));
const many = (count) => rowsOf(...Array.from({ length: count }, (_, at) => `row ${at}`));
const refusal = (status, message, headers) =>
  Response.json({ error: { message } }, { status, headers });
const fileIn = (home) => join(home.path, "teachers", readdirSync(join(home.path, "teachers"))[0]);
const answersIn = ({ examples }) => examples.map(({ answer }) => answer);
const untilDropped = ({ signal }) =>
  new Promise((resolve) => signal.addEventListener("abort", () => resolve("card")));

/** `answer` gives a text, a choice or a response. */
function mock(answer, models = ["big"]) {
  const seen = [];
  const server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, async (request) => {
    if (request.method === "GET") return Response.json({ data: models.map((id) => ({ id })) });
    const body = await request.json();
    const text = body.messages.at(-1).content;
    seen.push({ ...body, text, key: request.headers.get("authorization"), ms: Date.now() });
    const tries = seen.filter((each) => each.text === text).length;
    const reply = await answer(text, { ...body, tries, signal: request.signal });
    if (reply instanceof Response) return reply;
    const choice = { message: { content: reply }, finish_reason: "stop", ...reply?.choice };
    return Response.json({ choices: [choice] });
  });
  const teacher = `http://127.0.0.1:${server.addr.port}`;
  return { teacher, seen, [Symbol.asyncDispose]: () => server.shutdown() };
}

Deno.test("only rows with no answer are asked, once, and a second run needs no server", async () => {
  await using home = await tempHome();
  const rows = rowsOf("my secret card", "pin", "my secret card", "known");
  Object.assign(rows[3], { expected: ["pin"], answer: "pin" });
  let options;
  {
    await using server = mock((text) => `{"label": "${text.split(" ").at(-1)}"}`);
    options = { teacher: server.teacher, schema: RECORD, teacher_api_key: "sk-secret\n" };
    const first = await answerWithTeacher(rows, options);
    assert.deepEqual(answersIn(first), ["card", "pin", "card", "pin"]);
    assert.deepEqual(first.examples.map(({ taught }) => taught), [true, true, true, undefined]);
    assert.deepEqual(server.seen.map(({ key }) => key), Array(2).fill("Bearer sk-secret"));
    assert.doesNotMatch(JSON.stringify(first.teaching), /secret/);
  }
  const { teaching } = await answerWithTeacher(rows, options);
  assert.deepEqual(
    [teaching.model, teaching.rows, teaching.reused, teaching.given_rows, teaching.left_out],
    ["big", 3, 3, 1, []],
  );
  assert.doesNotMatch(readFileSync(fileIn(home), "utf8"), /secret/);
  const modes = [fileIn(home), join(home.path, "teachers")].map((path) => statSync(path).mode);
  assert.deepEqual(modes.map((mode) => mode & 0o777), [0o600, 0o700]);
});

Deno.test("another model, system prompt or schema is asked anew", async () => {
  await using _home = await tempHome();
  await using server = mock(() => "card", ["small", "big"]);
  const { teacher, seen } = server;
  const [row] = rowsOf("lost");
  await assert.rejects(answerWithTeacher([row], { teacher }), /--teacher-model: "small", "big"/);
  const told = { ...row, messages: [{ role: "system", content: "Sort" }, ...row.messages] };
  for (let round = 0; round < 2; round++) {
    await answerWithTeacher([row], { teacher, teacher_model: "big" });
    await answerWithTeacher([row], { teacher, teacher_model: "small" });
    await answerWithTeacher([told], { teacher, teacher_model: "big" });
    await answerWithTeacher([row], { teacher, teacher_model: "big", schema: LABEL });
    assert.equal(seen.length, 4);
  }
});

Deno.test("bad, empty, cut and refused answers are named, and not asked for again", async () => {
  await using _home = await tempHome();
  await using server = mock((text, { tries, max_tokens }) =>
    ({
      fenced: 'Sure:\n```json\n{"urgent": true, "label": "pin"}\n```',
      flaky: tries > 1 ? '{"label": "card"}' : "{",
      unknown: '{"label": "loan"}',
      empty: null,
      cut: max_tokens > 5000
        ? '{"label": "pin"}'
        : { choice: { message: { content: '{"label": "pin"}' }, finish_reason: "length" } },
      long: refusal(400, "too long"),
    })[text]
  );
  const rows = rowsOf("fenced", "flaky", "unknown", "empty", "cut", "long");
  const options = { teacher: server.teacher, schema: RECORD };
  const first = await answerWithTeacher(rows, options);
  assert.deepEqual(answersIn(first), ['{"label":"pin","urgent":true}', '{"label":"card"}']);
  assert.deepEqual(first.examples[1].expected, { label: "card" });
  assert.deepEqual(first.teaching.left_out.map(({ cause, lines }) => [cause, ...lines]), [
    ["the answer did not fit the schema", 3],
    ["the answer was empty", 4],
    ["the answer was cut off", 5],
    ["HTTP 400: too long", 6],
  ]);
  const asked = server.seen.length;
  const second = await answerWithTeacher(rows, options);
  assert.deepEqual([second.teaching.left_out, server.seen.length], [
    first.teaching.left_out,
    asked,
  ]);
  const roomy = await answerWithTeacher(rows, { ...options, teacher_output_tokens: 9000 });
  assert.deepEqual(roomy.examples.map(({ line }) => line), [1, 2, 5]);
});

Deno.test("Retry-After is kept to, and a time-out or a failure is tried again", async () => {
  await using _home = await tempHome();
  await using server = mock((text, request) =>
    request.tries > 1 ? "card" : text === "slow" ? untilDropped(request) : {
      busy: refusal(429, "slow down", { "Retry-After": "1.2" }),
      broken: refusal(502, "bad gateway"),
    }[text]
  );
  const result = await answerWithTeacher(rowsOf("busy", "slow", "broken"), {
    teacher: server.teacher,
    teacher_timeout_s: 1,
  });
  assert.deepEqual(answersIn(result), ["card", "card", "card"]);
  const [refused, again] = server.seen.filter(({ text }) => text === "busy");
  assert.ok(again.ms - refused.ms >= 1200);
});

Deno.test("a wrong key, a spent quota or a useless teacher ends the run early", async () => {
  for (
    const [reply, message] of [
      [() => refusal(401, "Wrong key sk-secret"), /HTTP 401: Wrong key \[key\]\. Give its key/],
      [() => refusal(429, "quota", { "Retry-After": "86400" }), /quota \(it asks for a wait of/],
      [() => new Response(null, { status: 307, headers: { location: "/other" } }), /HTTP 307/],
      [() => "I cannot help", /no answer that can be used: the answer did not fit/],
    ]
  ) {
    await using home = await tempHome();
    await using server = mock(reply);
    const options = { teacher: server.teacher, teacher_api_key: "sk-secret", schema: LABEL };
    await assert.rejects(answerWithTeacher(many(500), options), { message });
    assert.ok(server.seen.length < 100);
    assert.equal(readFileSync(fileIn(home), "utf8"), "");
  }
});

Deno.test("after an outage or a deadline, a later run asks only for the rest", async () => {
  await using _home = await tempHome();
  let [allowed, then] = [10, () => refusal(500, "down")];
  await using server = mock((_, request) => allowed-- > 0 ? "card" : then(request));
  const options = { teacher: server.teacher, teacher_requests: 20 };
  await assert.rejects(answerWithTeacher(many(30), options), /HTTP 500: down. Its answers so far/);

  [allowed, then] = [0, untilDropped];
  const { teaching } = await answerWithTeacher(many(30), {
    ...options,
    deadlineMs: Date.now() + 100,
  });
  assert.deepEqual([teaching.rows, teaching.left_out[0].rows], [10, 20]);
  assert.match(teaching.left_out[0].cause, /time ran out/);
  const signal = AbortSignal.timeout(50);
  await assert.rejects(answerWithTeacher(many(30), { ...options, signal }), /TimeoutError/);

  allowed = Infinity;
  const last = await answerWithTeacher(many(30), options);
  assert.deepEqual([last.teaching.rows, last.teaching.reused], [30, 10]);
});

Deno.test("parameters that a server refuses are sent in another way", async () => {
  await using _home = await tempHome();
  await using server = mock((_, body) => {
    if (body.max_tokens) return refusal(400, "Use 'max_completion_tokens' instead");
    if (body.temperature === 0) return refusal(400, "'temperature' does not support 0");
    if (body.response_format) return refusal(400, "This response_format type is unavailable");
    return body.messages[0].content.includes(JSON.stringify(LABEL)) ? '"pin"' : "what?";
  });
  const result = await answerWithTeacher(many(3), { teacher: server.teacher, schema: LABEL });
  assert.deepEqual(answersIn(result), ["pin", "pin", "pin"]);
});

Deno.test("answers of format 1 open, a torn line costs one row, and a newer format is refused", async () => {
  await using home = await tempHome();
  await using server = mock(() => "pin");
  const path = join(home.path, "teachers", `${digest(`${server.teacher}/v1`)}.jsonl`);
  await Deno.mkdir(join(home.path, "teachers"));
  await Deno.copyFile(new URL("testdata/answers_1.jsonl", import.meta.url), path);
  const ask = () =>
    answerWithTeacher(rowsOf("lost", "refused", "torn"), {
      teacher: server.teacher,
      schema: LABEL,
    });
  for (const result of [await ask(), await ask()]) {
    assert.deepEqual(answersIn(result), ["card", "pin"]);
  }
  assert.deepEqual(server.seen.map(({ text }) => text), ["torn"]);
  await Deno.writeTextFile(path, '\n{"format":2}', { append: true });
  await assert.rejects(ask(), /upgrade Lathe/);
});

Deno.test("a local model keeps to the schema, and a row that is too long is named", async () => {
  await using home = await tempHome();
  const options = {
    teacher: await tinyCheckpoint(home.path, "llama"),
    schema: LABEL,
    threads: 1,
    teacher_output_tokens: 12,
  };
  const rows = rowsOf("the rain", "in the plain ".repeat(2000), "stays");
  const first = await answerWithTeacher(rows, options);
  assert.ok(answersIn(first).every((answer) => LABEL.enum.includes(answer)));
  assert.deepEqual([first.teaching.rows, first.teaching.left_out[0].lines], [2, [2]]);
  const second = await answerWithTeacher(rows, options);
  assert.deepEqual([second.examples, second.teaching.reused], [first.examples, 2]);
  await assert.rejects(
    answerWithTeacher(rows, { ...options, teacher_model: "big" }),
    /--teacher-model needs a --teacher that is a URL/,
  );
});
