import assert from "node:assert/strict";
import { join } from "node:path";
import { tempFolder } from "../../base/testing.ts";
import { babbles } from "../../runtimes/scripted.ts";
import { scriptedServer } from "../testing.ts";

Deno.test("a model's name is never a path", async () => {
  await using server = await scriptedServer({ script: babbles });
  await using folder = await tempFolder();
  const file = join(folder.path, "outside.gguf");
  await Deno.writeTextFile(file, "GGUF");
  for (const model of ["../outside.gguf", file, "__proto__"]) {
    const error = await server.refusal("/v1/completions", { model, prompt: "x" });
    assert.deepEqual([error.status, error.code], [404, "model_not_found"]);
    assert.doesNotMatch(error.message, /outside|\//);
  }
});
