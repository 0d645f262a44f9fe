import assert from "node:assert/strict";
import { join } from "node:path";
import { tempFolder, tempHome } from "../base/testing.ts";
import { tinyEmbedder } from "../embed/testing.ts";
import { tinyMessages } from "../manual/testing.ts";
import { writeSyntheticCheckpoint } from "../model/synthetic.ts";
import { TINY_CONFIGS, tinyCheckpoint } from "../model/testing.ts";
import { copyNotebooks, executeNotebook } from "./jupyter.ts";

/** A Python that has nbclient. */
const python = Deno.env.get("LATHE_PYTHON")!;

Deno.test("the runner fails on an error or a lost output", { ignore: !python }, async () => {
  await using folder = await tempFolder();
  const path = join(folder.path, "test.ipynb");
  for (
    const [source, fault] of [["throw Error('Oops')", /Oops/], ["let a;", /no output/]] as const
  ) {
    const cell = {
      cell_type: "code",
      id: "a",
      metadata: {},
      execution_count: null,
      outputs: [],
      source,
    };
    const text = JSON.stringify({ cells: [cell], metadata: {}, nbformat: 4, nbformat_minor: 5 });
    await Deno.writeTextFile(path, text);
    assert.match(`${(await executeNotebook(path, { python, save: true })).fault}`, fault);
    assert.equal(await Deno.readTextFile(path), text);
  }
});

Deno.test("in a copy outside the install, every cell follows the first, also when it is refused", {
  ignore: !python,
}, async () => {
  await using folder = await tempFolder();
  await copyNotebooks(folder.path);
  const path = join(folder.path, "1_optimize.ipynb");
  const notebook = JSON.parse(await Deno.readTextFile(path));
  const code = notebook.cells.filter(({ cell_type }) => cell_type === "code");
  const small = "{ max_tokens: 256, max_builds: 0, threads: 1, output_tokens: 4, draft: false }";
  const cellsFor = (model, name) =>
    code.map((cell, at) => ({
      ...cell,
      id: name + at,
      source: cell.source.join("").replace(/const model = ".*"/, `const model = "${model}"`)
        .replace(/const budget = \{.*?\}/, `const budget = ${small}`),
    }));
  const model = await tinyCheckpoint(folder.path, "llama");
  notebook.cells = [...cellsFor(model, "own"), ...cellsFor(folder.path, "refused")];
  await Deno.writeTextFile(path, JSON.stringify(notebook));

  const { texts, fault } = await executeNotebook(path, { python });
  const [own, refused] = [texts.slice(0, code.length), texts.slice(code.length)];
  assert.match(own[0] ?? fault, /run on this machine[^]*tiny-llama/);
  assert.doesNotMatch(own.join(), /SmolLM|No results/);
  assert.match(own.at(-1), /^lathe serve \S+\.json$/);
  assert.match(fault, /^No results\. .*config\.json[^\n]*$/);
  assert.deepEqual(refused, code.map(() => fault));
});

Deno.test("the other notebooks make a full run of a reader's own model", {
  ignore: !python,
}, async (test) => {
  await using home = await tempHome();
  await copyNotebooks(home.path);
  const model = join(home.path, "mine");
  await writeSyntheticCheckpoint(model, { ...TINY_CONFIGS.llama, max_position_embeddings: 1024 });
  const examples = join(home.path, "messages.csv");
  await Deno.writeTextFile(examples, tinyMessages("team", 60));
  const settings = {
    model,
    examples,
    mode: "full",
    grid: { precision: ["f32", "q8"], prune: [0] },
    options: { model: await tinyEmbedder(home.path), min_accuracy: "1%", threads: 1 },
  };
  for (const name of ["2_sweep", "3_task", "4_serving"]) {
    await test.step(name, async () => {
      const path = join(home.path, `${name}.ipynb`);
      const notebook = JSON.parse(await Deno.readTextFile(path));
      const first = notebook.cells.find(({ cell_type }) => cell_type === "code");
      first.source = first.source.join("").replace(
        /^const (\w+) = .*/gm,
        (line, key) => key in settings ? `const ${key} = ${JSON.stringify(settings[key])};` : line,
      );
      await Deno.writeTextFile(path, JSON.stringify(notebook));
      const { texts, fault } = await executeNotebook(path, { python });
      assert.ifError(fault);
      assert.match(texts[0], /full run on this machine/);
      assert.doesNotMatch(texts.join(), /SmolLM2-1\.7B|undefined|NaN/);
      assert.match(texts.at(-1), /lathe (serve|compile) /);
    });
  }
});
