import assert from "node:assert/strict";
import { join } from "node:path";
import { tempHome } from "../base/testing.ts";
import { optimizeTask } from "./optimize.ts";

Deno.test("a system prompt travels as text, and two of them are refused as in a local run", async () => {
  await using home = await tempHome();
  const [prompts, system_file] = ["rows.csv", "system.txt"].map((name) => join(home.path, name));
  await Deno.writeTextFile(prompts, "text,label\nhello,greeting\n");
  await Deno.writeTextFile(system_file, "Be brief\n");
  const files = { sendFile: () => "sent", sendModel: (name) => name };
  const options = { model: "owner/model", prompts, system_file };
  assert.deepEqual((await optimizeTask(options, files)).options, {
    models: ["owner/model"],
    prompts: "sent",
    system: "Be brief",
  });
  await assert.rejects(optimizeTask({ ...options, system: "Hi" }, files), /not both/);
});
