import assert from "node:assert/strict";
import { join } from "node:path";
import { tempFolder } from "../base/testing.ts";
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

Deno.test("a copy of a notebook runs outside the install", { ignore: !python }, async () => {
  await using folder = await tempFolder();
  await copyNotebooks(folder.path);
  assert.equal((await executeNotebook(join(folder.path, "7_gpu.ipynb"), { python })).fault, null);
});
