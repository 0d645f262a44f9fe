import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { listen } from "./listen.ts";

Deno.test("closing finishes an answer, and does not wait for a connection that asks nothing", async () => {
  const arrived = Promise.withResolvers<void>();
  const listener = await listen(async () => {
    arrived.resolve();
    await sleep(100);
    return new Response("whole");
  }, { host: "127.0.0.1", port: 0 });
  using silent = await Deno.connect({ hostname: "127.0.0.1", port: +new URL(listener.url).port });
  const answer = fetch(listener.url).then((response) => response.text());
  await arrived.promise;
  await listener[Symbol.asyncDispose]();
  assert.equal(await answer, "whole");
  assert.equal(await silent.read(new Uint8Array(1)), null);
});
