import assert from "node:assert/strict";
import { says } from "../runtimes/scripted.ts";
import { scriptedServer } from "./testing.ts";

const script = says("The quick brown fox jumps", "assistant\n");
const input = "A secret of some length";
const bearer = (key: string) => ({ Authorization: `Bearer ${key}` });

type Server = Awaited<ReturnType<typeof scriptedServer>>;

/** Sends the one request, and tells which traces of an earlier one it met. */
async function traces(server: Server, headers: object, fields = {}, earlierItem?: string) {
  const send = (body: object) =>
    server.post("/v1/responses", { temperature: 0, ...fields, ...body }, { headers });
  let drafted = 0;
  server.model.on("report", ({ counts }) => drafted += counts.accepted_draft_tokens ?? 0);
  // Another limit makes it another request to the response cache.
  const { usage } = await (await send({ input, max_output_tokens: earlierItem ? 99 : 98 })).json();
  const draft = drafted > 15;
  const answer = await send({ input });
  const met = {
    prefix: usage.input_tokens_details.cached_tokens > 0,
    draft,
    response: answer.headers.get("X-Cache") === "hit",
    item: !!earlierItem &&
      (await send({ input: [{ type: "item_reference", id: earlierItem }] })).ok,
  };
  const { output: [{ id }] } = await answer.json();
  return { id, met: Object.keys(met).filter((name) => met[name]) };
}

Deno.test("only requests with the same key and salt that allow it meet each other's traces", async () => {
  const all = ["prefix", "draft", "response", "item"];
  const [a, b] = [bearer("a"), bearer("b")];
  const agent = (prompt_cache_key: string) => ({ store: false, prompt_cache_key });
  for (
    const [apiKey, first, second, expected] of [
      [["a", "b"], [a, {}], [{ "X-API-Key": "a" }, {}], all],
      [["a", "b"], [a, {}], [b, {}], []],
      [undefined, [{}, {}], [{}, {}], all],
      [undefined, [a, {}], [b, {}], []],
      [undefined, [a, {}], [{}, {}], []],
      [undefined, [a, { cache_salt: "1" }], [a, { cache_salt: "1" }], all],
      [undefined, [a, { cache_salt: "1" }], [a, { cache_salt: "2" }], []],
      [undefined, [a, { cache_prompt: false }], [a, {}], []],
      [undefined, [a, { cache_prompt: false }], [a, { cache_prompt: false }], []],
      [undefined, [a, { store: false }], [a, {}], []],
      [undefined, [a, { store: false }], [a, { store: false }], []],
      [undefined, [a, { store: false, cache_prompt: true }], [a, {}], ["prefix", "draft"]],
      [undefined, [a, agent("1")], [a, agent("1")], ["prefix", "draft"]],
      [undefined, [a, agent("1")], [a, agent("2")], []],
      [undefined, [a, agent("1")], [b, agent("1")], []],
      [undefined, [a, agent("1")], [a, { prompt_cache_key: "1" }], []],
      [undefined, [a, { ...agent("1"), cache_prompt: false }], [a, agent("1")], []],
    ] as const
  ) {
    await using server = await scriptedServer({ script, apiKey });
    const { id } = await traces(server, first[0], first[1]);
    const { met } = await traces(server, second[0], second[1], id);
    assert.deepEqual(met, expected, JSON.stringify([first, second]));
  }
});

Deno.test("a key that is not among the server's is refused", async () => {
  await using server = await scriptedServer({ script, apiKey: ["a", "b"] });
  for (const headers of [bearer("a,b"), bearer(""), {}]) {
    assert.equal((await server.post("/v1/responses", { input }, { headers })).status, 401);
  }
});
