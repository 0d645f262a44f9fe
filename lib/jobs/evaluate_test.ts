import assert from "node:assert/strict";
import { join } from "node:path";
import { tempHome } from "../base/testing.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { serve } from "../server/serve.ts";
import { compile } from "../variant/compile.ts";
import { evaluate } from "./evaluate.ts";

async function promptsIn(home) {
  const path = join(home.path, "rows.csv");
  await Deno.writeTextFile(path, "text,label\nthe rain,card_not_working\nin the plain,pin\n");
  return path;
}

/** Gives one answer to all, or else the status that is next in `faults`. */
function mock(content, faults = []) {
  const seen = [];
  const server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, async (request) => {
    seen.push({
      key: request.headers.get("authorization"),
      ...await request.json().catch(() => {}),
    });
    if (request.method === "GET") return Response.json({ data: [{ id: "first" }] });
    if (faults.length) return new Response("", { status: faults.shift() });
    const chunk = { choices: [{ delta: { content }, finish_reason: "stop" }] };
    return new Response(`data: ${JSON.stringify(chunk)}\n\n`);
  });
  const url = `http://127.0.0.1:${server.addr.port}`;
  return { url, seen, [Symbol.asyncDispose]: () => server.shutdown() };
}

Deno.test("a variant gives the same answers by its id as through a server's URL", async () => {
  await using home = await tempHome();
  const { id, path } = await compile(await tinyCheckpoint(home.path, "llama"), {
    runtime: "gguf",
    precision: "f32",
  });
  await using server = await serve({ targets: [path], port: 0, settings: { threads: 1 } });
  const prompts = join(home.path, "chats.csv");
  await Deno.writeTextFile(prompts, "system,text,label\nSort,the rain,a\nSort,in the plain,b\n");
  const result = await evaluate(id.slice(0, 8), {
    prompts,
    baseline: server.url,
    max_tokens: 64,
    output_tokens: 6,
    threads: 1,
  });
  assert.ok(result.perplexity > 1 && result.sample.every(({ answer }) => answer));
  assert.deepEqual(result.changed, []);
});

Deno.test("two URLs are compared, and a key goes only to its own", async () => {
  await using home = await tempHome();
  await using own = mock("virtual_card_not_working");
  await using other = mock("card_not_working");
  const result = await evaluate(own.url, {
    prompts: await promptsIn(home),
    baseline: other.url,
    model: "mine",
    api_key: "secret",
    min_accuracy: "50%",
  });
  assert.deepEqual([result.accuracy, result.baseline_accuracy, result.model], [0, 0.5, "mine"]);
  assert.deepEqual(result.misses, [{ flag: "--min-accuracy", limit: 0.5, value: 0 }]);
  const last = ({ seen }) => [seen.at(-1).key, seen.at(-1).model, seen.at(-1).temperature];
  assert.deepEqual([last(own), last(other)], [["Bearer secret", "mine", 0], [null, "first", 0]]);
});

Deno.test("a URL that is busy is asked again, and one that fails gives no score", async () => {
  await using home = await tempHome();
  const prompts = await promptsIn(home);
  await using busy = mock("pin", [429]);
  assert.equal((await evaluate(busy.url, { prompts })).accuracy, 0.5);
  await using broken = mock("pin", [500, 500]);
  await assert.rejects(evaluate(broken.url, { prompts }), /did not answer line \d: HTTP 500/);
});

Deno.test("what a target cannot give, and an unknown option, are refused by name", async () => {
  await using _home = await tempHome();
  await using server = mock("");
  const { url } = server;
  for (
    const [target, options, message] of [
      [url, {}, /needs --prompts/],
      [url, { prompts: "a.csv", text: "a.txt" }, /--text is not for a URL/],
      [url, { prompts: "a.csv", threads: 1 }, /--threads is not for a URL/],
      ["a.gguf", { prompts: "a.csv", baseline: url, max_kl: 1 }, /--max-kl is not for a URL/],
      ["a.gguf", { model: "a" }, /--model is for a URL/],
      ["a.gguf", { minAccuracy: 1 }, /did you mean min_accuracy/],
      ["choice", {}, /optimize/],
    ]
  ) await assert.rejects(evaluate(target, options), { name: "InputError", message });
  assert.deepEqual(server.seen, []);
});
