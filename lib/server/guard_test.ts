import assert from "node:assert/strict";
import { babbles } from "../runtimes/scripted.ts";
import { scriptedServer } from "./testing.ts";

Deno.test("a foreign Host or Origin gets 403, and no CORS unless asked for", async () => {
  await using server = await scriptedServer({ script: babbles });
  const send = (headers: Record<string, string>) =>
    server.post("/v1/completions", { prompt: "x" }, { headers });
  for (const Host of ["other.example", "localhost.other.example:80", "127.0.0.1.other.example"]) {
    assert.equal((await send({ Host })).status, 403);
  }
  for (const Origin of ["https://other.example", "null", "http://localhost:3000"]) {
    assert.equal((await send({ Origin, "Content-Type": "text/plain" })).status, 403);
  }
  const own = await send({ Host: "[::1]:8000", Origin: "http://[::1]:8000" });
  assert.deepEqual([own.status, own.headers.has("Access-Control-Allow-Origin")], [200, false]);
});

Deno.test("a key guards all but /health, CORS is opt-in, and the log holds no secret", async () => {
  const entries: unknown[] = [];
  const Origin = "https://app.example";
  const log = (...entry: unknown[]) => void entries.push(entry);
  await using server = await scriptedServer({
    script: babbles,
    apiKey: "secret",
    corsOrigins: [Origin],
    log,
  });
  const { app } = server;
  const headers = { Authorization: "Bearer secret", Origin };
  const { openapi, paths } = await (await app.request("/openapi.json", { headers })).json();
  assert.equal(openapi, "3.1.0");
  assert.ok(paths["/infer"].post.requestBody.content["application/json"].schema.properties.top_k);
  assert.ok(["/gpus", "/policy/recommend", "/metrics/dispatch/reset"].every((path) => paths[path]));
  for (const path of [...Object.keys(paths), "/docs", "/openapi.json"]) {
    const method = paths[path]?.post ? "POST" : "GET";
    const { status } = await app.request(path, { method, headers: { Authorization: "Bearer no" } });
    assert.equal(status, path === "/health" ? 200 : 401, path);
  }
  const preflight = { Origin, "Access-Control-Request-Method": "POST" };
  assert.equal(
    (await app.request("/infer", { method: "OPTIONS", headers: preflight })).status,
    204,
  );
  const answer = await server.post("/infer?secret", { prompt: "secret", max_tokens: 1 }, {
    headers,
  });
  assert.equal(answer.headers.get("Access-Control-Allow-Origin"), Origin);
  await server.post("/v1/nowhere?secret", { secret: 1 }, { headers });
  assert.match(JSON.stringify(entries), /"path":"\/v1\/nowhere","status":404/);
  assert.match(JSON.stringify(entries), /"route":"\/infer","status":200/);
  assert.doesNotMatch(JSON.stringify(entries), /secret/);

  const browser = { headers: { Authorization: `Basic ${btoa("me:secret")}` } };
  const page = await (await app.request("/docs", browser)).text();
  assert.doesNotMatch(page, /https?:/);
  for (const [asset] of page.matchAll(/docs\/[\w.-]+/g)) {
    assert.ok((await (await app.request(`/${asset}`, browser)).text()).length > 100_000);
  }
});
