import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { runLathe, tempHome } from "../base/testing.ts";
import { shippedNotebooks } from "./jupyter.ts";

Deno.test("every notebook is saved from one whole run, with an output under each cell", async () => {
  assert.equal(shippedNotebooks().length, 5);
  for (const path of shippedNotebooks()) {
    const text = await Deno.readTextFile(path);
    const cells = JSON.parse(text).cells.filter((cell: { cell_type: string }) =>
      cell.cell_type === "code"
    );
    for (const [at, { execution_count, outputs }] of cells.entries()) {
      assert.equal(execution_count, at + 1, path);
      assert.deepEqual([outputs.length, outputs[0]?.output_type], [1, "execute_result"], path);
      assert(outputs[0].data["text/html"] ?? outputs[0].data["image/svg+xml"], `${path} ${at}`);
    }
    assert.doesNotMatch(text, /gpt-?2/i, path);
    for (const [, link] of text.matchAll(/\]\((\w+\.ipynb)\)/g)) {
      assert(existsSync(join(path, "..", link)), link);
    }
  }
});

Deno.test("`notebook` sets up the kernel and copies, keeps edits, and says how to get Jupyter", async () => {
  await using home = await tempHome();
  const options = { cwd: home.path, env: { PATH: home.path, DENO_TEST_JUPYTER_PATH: home.path } };
  const { code, stderr } = await runLathe(["notebook"], options);
  assert.equal(code, 1);
  assert.match(stderr, /pip install jupyterlab/);
  assert(existsSync(join(home.path, "kernels", "deno", "kernel.json")));
  const copy = join(home.path, "notebooks", "1_optimize.ipynb");
  assert.match(await Deno.readTextFile(copy), /from \\"lathe\/notebook\\"/);
  await Deno.writeTextFile(copy, "edited");
  assert.equal((await runLathe(["notebook", "--no-open"], options)).code, 0);
  assert.equal(await Deno.readTextFile(copy), "edited");
});
