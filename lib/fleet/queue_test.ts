import assert from "node:assert/strict";
import { JetStreamApiError } from "@nats-io/jetstream";
import { TaskStream } from "./queue.ts";

Deno.test("a key that is taken is no error, by either of the server's codes", async () => {
  const put = async (err_code) => {
    const refusal = new JetStreamApiError({ code: 400, err_code, description: "refused" });
    const connection = {
      persist: (call) => call(),
      manager: { streams: { info: () => Promise.resolve({}) } },
      js: { publish: () => Promise.reject(refusal) },
    };
    await (await TaskStream.open(connection, "jobs")).put({ kind: "a", task: "b" }, {});
  };
  await put(10071);
  await put(10164);
  await assert.rejects(put(10077), /refused/);
});
