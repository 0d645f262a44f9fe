import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { TaskQueue } from "./task_queue.ts";

/** Submits all at once to a model that shouts a message back. A character is a token. */
async function run(...requests) {
  const [passes, events] = [[], requests.map(() => [])];
  const answerer = {
    task: { fields: [{ path: [] }] },
    read: ([{ content }]) => Promise.resolve({ text: content, tokens: content.length }),
    answerRead(readings) {
      passes.push(readings.map(({ text }) => text[0]).join(""));
      return readings.map(({ text }) => ({ text: text.toUpperCase(), confidence: 0.5 }));
    },
  };
  let waiting;
  const queue = new TaskQueue(answerer, {
    report(report) {
      for (const [id, event] of report.events) events[id].push(event);
      waiting = report.waiting;
    },
    crash: assert.ifError,
  });
  requests.forEach((request, id) => queue.submit(id, { prompts: ["a"], sampling: {}, ...request }));
  while (waiting !== 0) await sleep(1);
  await sleep(1);
  return { passes, events };
}

Deno.test("requests share passes, and one with many prompts does not hold up the next", async () => {
  const prompts = [..."abc"].map((letter) => letter.repeat(200));
  const { passes, events } = await run({ prompts, n: 2 }, { prompts: ["x"] }, { n: 0 });
  assert.deepEqual(passes, ["ax", "b", "c"]);
  const choices = events[0].slice(1).map(({ index, text }) => index + text[0]);
  assert.deepEqual(choices, ["0A", "1A", "2B", "3B", "4C", "5C"]);
  assert.deepEqual(events[2].map(({ type }) => type), ["accepted"]);
});

Deno.test("a client that asks for JSON gets a plain label as JSON, and is told what is lacking", async () => {
  const properties = { why: { type: "string" }, intent: { enum: ["A"] } };
  const { events } = await run(
    ...[{ type: "object" }, { properties, required: ["intent"] }, { properties, required: ["why"] }]
      .map((schema) => ({ constraint: { kind: "schema", schema } })),
  );
  assert.deepEqual(events.map(([{ unenforced }, { text }]) => [text, unenforced]), [
    ['{"answer":"A"}', undefined],
    ['{"intent":"A"}', undefined],
    ['{"intent":"A"}', ["schema"]],
  ]);
});

Deno.test("what an encoder cannot do is refused, and the other requests go on", async () => {
  const { events } = await run(
    { prompts: [[1, 2]] },
    { prompts: [{ messages: [{ role: "system", content: "a" }] }] },
    { constraint: { kind: "tools", required: true } },
    { logprobs: 0 },
  );
  assert.deepEqual(events.slice(0, 3).map(([{ param }]) => param), [
    "prompt",
    "messages",
    "tool_choice",
  ]);
  assert.deepEqual(events[3][1].logprobs, [{ bytes: [65], logprob: Math.log(0.5), top: [] }]);
});
