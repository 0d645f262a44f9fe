import assert from "node:assert/strict";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import * as fc from "fast-check";
import { runLathe, tempHome } from "../base/testing.ts";
import { apiRoot, timeRequest } from "./chat_client.ts";
import { arrivalsMs, mostUsers, replay } from "./replay.ts";

const event = (data) => `data: ${JSON.stringify(data)}\r\n\r\n`;
const ROLE = event({ choices: [{ delta: { role: "assistant", content: "" } }] });
const WORD = event({ choices: [{ delta: { content: "é" } }] });
const END = event({ choices: [{ delta: {}, finish_reason: "stop" }] }) + "data: [DONE]\n\n";

/** `answer` gives a response, or the pieces of a stream. */
function mockServer(answer) {
  const server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, async (request) => {
    if (request.method === "GET") return Response.json({ data: [{ id: "mock" }] });
    const reply = await answer(await request.json(), request.headers);
    if (reply instanceof Response) return reply;
    return new Response(ReadableStream.from(reply).pipeThrough(new TextEncoderStream()));
  });
  const url = `http://127.0.0.1:${server.addr.port}/v1`;
  return { url, timeoutS: 60, [Symbol.asyncDispose]: () => server.shutdown() };
}

Deno.test("the first token is the first text, not the role, and usage wins over a count of chunks", async () => {
  await using server = mockServer(async function* ({ usage }) {
    yield ROLE;
    await sleep(60);
    yield* [WORD.slice(0, 9), WORD.slice(9), WORD];
    if (usage) yield event({ choices: [], usage });
    yield END;
  });
  const timed = await timeRequest(server, {});
  assert.ok(timed.firstTokenMs >= 50 && timed.totalMs >= timed.firstTokenMs);
  assert.deepEqual([timed.outputTokens, timed.error], [2, undefined]);
  assert.equal((await timeRequest(server, { usage: { completion_tokens: 7 } })).outputTokens, 7);
});

Deno.test("refusals, broken streams and redirects are errors, and count in no percentile", async () => {
  const replies = {
    full: () => Response.json({ error: { message: "queue\nfull" } }, { status: 429 }),
    torn: () => [WORD],
    failed: () => [WORD, event({ error: { message: "engine ended" } })],
    moved: () => new Response(null, { status: 307, headers: { location: "/elsewhere" } }),
    good: () => [WORD, END],
  };
  await using server = mockServer(({ way }) => replies[way]());
  const requests = Object.keys(replies).map((way) => ({ way }));
  const result = await replay(server, requests, { users: 1, rate: null, count: 5 });
  assert.deepEqual(result.error_causes.map(({ cause }) => cause), [
    "HTTP 429: queue full",
    "the answer was not a whole stream of events",
    "engine ended",
    "HTTP 307",
  ]);
  assert.deepEqual([result.errors, result.output_tokens], [4, 1]);
  assert.equal(result.p99_ms, result.timings[0].total_ms);
});

Deno.test("users wait for their answers, and a rate does not", async () => {
  for (const [traffic, most] of [[{ users: 3, rate: null }, 3], [{ users: null, rate: 500 }, 6]]) {
    let [open, peak, gate] = [0, 0, Promise.withResolvers()];
    await using server = mockServer(async () => {
      peak = Math.max(peak, ++open);
      if (open === most) gate.resolve();
      await gate.promise;
      await sleep(10);
      open--;
      return [WORD, END];
    });
    const { errors } = await replay(server, [{}], { ...traffic, count: 6 });
    assert.deepEqual([errors, peak], [0, most]);
  }
});

Deno.test("arrivals keep the rate, with gaps as uneven as a Poisson process has", () => {
  const times = arrivalsMs(4000, 50);
  const gaps = times.slice(1).map((time, index) => time - times[index]);
  assert.ok(Math.abs(times.at(-1) / 80_000 - 1) < 0.01);
  assert.ok(Math.abs(gaps.filter((gap) => gap > 20).length / gaps.length - Math.exp(-1)) < 0.03);
});

Deno.test("the search finds the most users that pass, in few replays", async () => {
  await fc.assert(
    fc.asyncProperty(fc.nat(80), fc.integer({ min: 1, max: 64 }), async (capacity, limit) => {
      const passes = ({ users }) => users <= capacity;
      const { users, replays } = await mostUsers((each) => each, passes, { count: 1, limit });
      assert.equal(users, Math.min(capacity, limit));
      assert.ok(replays.length <= 12);
    }),
    { seed: 1 },
  );
});

Deno.test("a URL may be the root, the API or the route, and holds no secret", () => {
  for (const end of ["", "/", "/v1/", "/v1/chat/completions"]) {
    assert.equal(apiRoot(`http://localhost:1${end}`), "http://localhost:1/v1");
  }
  assert.throws(
    () => apiRoot("http://me:secret@localhost"),
    (error) => !/secret/.test(error.message),
  );
});

Deno.test("lathe load sends no answer along, draws a page, and exits with 3 over a limit", async () => {
  await using home = await tempHome();
  const seen = [];
  await using server = mockServer(async (body, headers) => {
    seen.push({ ...body, key: headers.get("authorization") });
    await sleep(20);
    return [WORD, END];
  });
  const path = join(home.path, "requests.jsonl");
  const messages = [{ role: "user", content: "Hi" }, { role: "assistant", content: "Hello" }];
  await Deno.writeTextFile(path, JSON.stringify({ id: 7, messages, max_tokens: 5 }));
  const load = (limit) =>
    runLathe([
      "load",
      server.url,
      "--requests",
      path,
      "--api-key",
      "k",
      "--max-p95-ms",
      limit,
      "--json",
    ]);
  const [met, missed] = [await load("60000"), await load("5")];
  assert.deepEqual([met.code, missed.code], [0, 3]);
  assert.match(missed.stderr, /--max-p95-ms 5 is missed/);
  const { model, max_tokens, id, key, messages: sent } = seen[0];
  assert.deepEqual([model, max_tokens, id, key, sent], ["mock", 5, undefined, "Bearer k", [
    messages[0],
  ]]);
  assert.match(await Deno.readTextFile(JSON.parse(met.stdout).report), /mock under load/);
});
