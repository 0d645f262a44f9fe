import assert from "node:assert/strict";
import { tempHome } from "../lib/base/testing.ts";
import { startServer } from "./bench/shared/serving_client.ts";
import { tinyCheckpoint } from "../lib/model/testing.ts";
import { caller } from "../lib/server/testing.ts";

Deno.test("with a budget serve optimizes first, and without a target it serves that choice", async () => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "llama");
  const paths = [];
  for (const args of [[model, "--max-memory", "8GiB", "--threads", "1"], ["--adapt"]]) {
    await using server = await startServer(args);
    const { complete, get, post } = caller(server.url);
    const { choice, serving: [served], adapting } = await get("/policy");
    assert.deepEqual(
      [served.runtime, served.precision, served.threads, adapting],
      [choice.runtime, choice.precision, 1, args.includes("--adapt")],
    );
    const { usage } = await complete({ prompt: "x", ignore_eos: true });
    assert.equal(usage.completion_tokens, 16);
    const advice = await (await post("/policy/recommend", { threads: 1 })).json();
    assert.equal(advice.baseline.basis, "measured");
    paths.push(choice.path);
  }
  assert.equal(paths[1], paths[0]);
});
