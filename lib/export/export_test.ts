import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { writeTextAtomically } from "../base/atomic.ts";
import { cachePath, homePath } from "../base/paths.ts";
import { outputOf } from "../base/subprocess.ts";
import { runLathe, tempHome, withEnv } from "../base/testing.ts";
import { compileTemplate } from "../chat/jinja/render.ts";
import { saveResult } from "../optimize/choice.ts";
import { readServing } from "../optimize/serving.ts";
import { madeUpResult } from "../report/testing.ts";
import { prefill } from "../runtimes/engine.ts";
import { jinjaFromGo } from "../runtimes/gguf/go_template.ts";
import { SAMPLE_SPLITS, tinyGguf } from "../runtimes/gguf/testing.ts";
import { scriptedModel } from "../runtimes/scripted.ts";
import { serve } from "../server/serve.ts";
import { loadVariant, resolveTarget } from "../variant/target.ts";
import { exportFor } from "./export.ts";
import { modelfile } from "./modelfile.ts";
import { DOCKERFILE, systemdUnit } from "./services.ts";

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

async function choose(path) {
  const result = madeUpResult();
  Object.assign(result.choice, { path, settings: { threads: 1 }, runtime: "gguf" });
  await saveResult("key", result);
}

Deno.test("a choice that is a split file, or an exported folder, gives a folder", async () => {
  await using home = await tempHome();
  await choose(SAMPLE_SPLITS[0]);
  const first = await exportFor("choice", join(home.path, "first"), "docker");
  await choose(first.path);
  const out = "./out$v1 'x'";
  const { stdout, stderr } = await runLathe(["models", "export", "choice", out], {
    cwd: home.path,
  });
  const printed = await outputOf(
    "sh",
    ["-c", `printf '%s\\n' ${stdout.split("Next: ")[1]}`],
    stderr,
  );
  const [, , folder] = printed.split("\n");
  assert.equal(folder, join(home.path, out));
  assert.deepEqual(readdirSync(folder).sort(), ["model.gguf", "serving.json", "variant.json"]);
  const logits = async (target) => {
    await using model = await loadVariant(await resolveTarget(target), { threads: 1 });
    return await prefill(model.engine, 0, [5, 9, 200]);
  };
  assert.deepEqual(await logits(folder), await logits(SAMPLE_SPLITS[0]));
});

Deno.test("the Dockerfile's variables leave nothing to write to a home folder", async () => {
  await using home = await tempHome();
  const variables = [...DOCKERFILE.matchAll(/^ENV (\w+)=\/tmp(.*)$/gm)]
    .map(([, name, path]) => [name, home.path + path]);
  using _image = withEnv({
    HOME: "/dev/null",
    XDG_CACHE_HOME: "",
    ...Object.fromEntries(variables),
  });
  for (const path of [homePath("a"), cachePath("kernels", "a")]) {
    await writeTextAtomically(path, "");
  }
});

Deno.test("a Modelfile keeps each turn with its speaker, and has the model's sampling", () => {
  const { tokenizer } = scriptedModel({ script: () => 0 });
  const sampling = { temperature: 0, topK: 20, repetitionPenalty: 1.1, stop: ["\nQ:"] };
  const [, template, parameters] = /TEMPLATE """([^]*?)"""\n([^]*)/
    .exec(modelfile({ ...tokenizer, sampling }, 512));
  assert.deepEqual(parameters.split("PARAMETER ").slice(1), [
    "temperature 0\n",
    "top_k 20\n",
    "repeat_penalty 1.1\n",
    "repeat_last_n -1\n",
    'stop "<|im_end|>"\n',
    'stop """\nQ:"""\n',
    "num_ctx 512\n",
  ]);
  const render = compileTemplate(jinjaFromGo(template));
  const roles = { s: "system", u: "user", a: "assistant" };
  for (const order of ["u", "su", "au", "sau", "ua", "suaua", "uauau"]) {
    const messages = [...order].map((letter, at) => ({ role: roles[letter], content: `${at}` }));
    const turns = messages.map(({ role, content }) => `<|im_start|>${role}\n${content}`);
    if (order.endsWith("u")) turns.push("<|im_start|>assistant\n");
    assert.equal(render({ messages }), turns.join("<|im_end|>\n"));
  }
});

Deno.test("what a Modelfile cannot say is refused", () => {
  const { tokenizer } = scriptedModel({ script: () => 0 });
  const chatTemplate = "{% for m in messages %}{{ loop.index }}: {{ m.content }}{% endfor %}";
  assert.throws(() => modelfile({ ...tokenizer, chatTemplate }), /some turns unlike others/);
  assert.throws(() => modelfile({ ...tokenizer, sampling: { badWords: [[1]] } }), /bad_words_ids/);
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
