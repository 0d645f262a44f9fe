import assert from "node:assert/strict";
import { tempHome } from "../base/testing.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { compile } from "../variant/compile.ts";
import { serve } from "./serve.ts";
import { caller } from "./testing.ts";

Deno.test("a schema's digits and key order reach the engine's process, by every route", async () => {
  await using home = await tempHome();
  const { path } = await compile(await tinyCheckpoint(home.path, "llama"), { runtime: "gguf" });
  await using server = await serve({ targets: [path], port: 0, settings: { threads: 1 } });
  const { post } = caller(server.url);
  const messages = [{ role: "user", content: "?" }];
  const response_format = { type: "json_schema", json_schema: { name: "x", schema: "SCHEMA" } };
  const routes = [
    ["/v1/completions", { prompt: "?", response_format }, (a) => a.choices[0].text],
    ["/v1/chat/completions", { messages, response_format }, (a) => a.choices[0].message.content],
    ["/infer", { prompt: "?", format: "SCHEMA" }, (a) => a.response],
    [
      "/v1/responses",
      { input: "?", text: { format: { type: "json_schema", schema: "SCHEMA" } } },
      (a) => a.output[0].content[0].text,
    ],
  ];
  // Parsed as usual, all three would be one request, and the later ones would come from the cache.
  for (const [last, first, second] of [[1, 2, 1], [2, 2, 1], [2, 1, 2]]) {
    const id = `118765432198765432${last}`;
    const schema = `{"type": "object", "additionalProperties": false, "required": ["id", "1", "2"],
      "properties": {"id": {"enum": [${id}]}, "${first}": {"const": 0}, "${second}": {"const": 0}}}`;
    for (const [route, fields, textOf] of routes) {
      const body = JSON.stringify({ ...fields, temperature: 0 }).replace('"SCHEMA"', schema);
      const text = textOf(await (await post(route, null, { body })).json());
      assert.equal(text.replace(/\s/g, ""), `{"id":${id},"${first}":0,"${second}":0}`, route);
    }
  }
});
