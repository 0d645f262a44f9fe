import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { runLathe, tempHome } from "../base/testing.ts";
import { saveResult } from "../optimize/choice.ts";
import { readServing } from "../optimize/serving.ts";
import { madeUpResult } from "../report/testing.ts";
import { tinyGguf } from "../runtimes/gguf/testing.ts";
import { scriptedModel } from "../runtimes/scripted.ts";
import { serve } from "../server/serve.ts";
import { exportFor } from "./export.ts";
import { modelfile } from "./modelfile.ts";
import { systemdUnit } from "./services.ts";

Deno.test("an exported choice is served with its settings and slots once all else is gone", async () => {
  await using home = await tempHome();
  await assert.rejects(exportFor("choice", join(home.path, "out")), /no last choice/);
  const path = await tinyGguf(home.path, "llama");
  const result = madeUpResult();
  const settings = { threads: 1, sequences: 8, context_tokens: 48, gpu_layers: 0 };
  Object.assign(result.choice, { path, settings, runtime: "gguf" });
  await saveResult("key", { ...result, workload: { ...result.workload, concurrency: 8 } });
  const folder = join(home.path, "out");
  const { files } = await exportFor("choice", folder, "docker");
  assert.deepEqual(files, ["Dockerfile", "lathe", "model.gguf", "serving.json", "variant.json"]);
  assert.ok(existsSync(join(folder, "lathe", "tasks", "main.ts")));
  for (const gone of [path, join(home.path, "choice.json")]) await Deno.remove(gone);

  await using server = await serve({ targets: [folder], port: 0 });
  const [{ options, deployment, info }] = server.models;
  assert.deepEqual([options.slots, deployment.details.threads, info.contextTokens], [8, 1, 48]);
});

Deno.test("format 1 of serving.json opens, and a newer or damaged one is named", async () => {
  await using home = await tempHome();
  await Deno.writeTextFile(join(home.path, "variant.json"), "{}");
  const read = async (text) => {
    await Deno.writeTextFile(join(home.path, "serving.json"), text);
    return await readServing(home.path);
  };
  const sample = `{"format":1,"runtime":"gguf","concurrency":2,"memory_limited":true,
    "settings":{"threads":2,"sequences":2,"context_tokens":4096,"gpu_layers":0}}`;
  assert.deepEqual(await read(sample), JSON.parse(sample));
  await assert.rejects(read('{"format":2}'), /upgrade Lathe/);
  await assert.rejects(read('{"format":1}'), /damaged at settings/);
});

Deno.test("a Modelfile spells ChatML and its stop word, and leaves out a template that counts turns", () => {
  const { tokenizer } = scriptedModel({ script: () => 0 });
  const text = modelfile(tokenizer, 512);
  assert.ok(
    text.includes('"system" }}<|im_start|>system\n{{ .Content }}<|im_end|>\n<|im_start|>user\n'),
  );
  assert.ok(text.endsWith('PARAMETER stop "<|im_end|>"\nPARAMETER num_ctx 512\n'));
  const chatTemplate = "{% for m in messages %}{{ loop.index }}: {{ m.content }}{% endfor %}";
  assert.doesNotMatch(modelfile({ ...tokenizer, chatTemplate }), /TEMPLATE/);
});

Deno.test("a folder's name stays one plain argument in a unit", () => {
  assert.match(systemdUnit('/a "b"\n%h $HOME'), /"serve" "\/a \\"b\\"\\n%%h \$\$HOME"\n/);
});

Deno.test("lathe --version is the package's", async () => {
  const { version } = JSON.parse(
    await Deno.readTextFile(new URL("../../package.json", import.meta.url)),
  );
  assert.deepEqual(await runLathe(["--version"]), { code: 0, stdout: `${version}\n`, stderr: "" });
});
