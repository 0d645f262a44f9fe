import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { join } from "node:path";
import { tempFolder } from "../../base/testing.ts";
import { sum } from "../../math/stats.ts";
import { prefill } from "../engine.ts";
import { loadGguf } from "../llama_cpp/engine.ts";
import { quantize } from "../llama_cpp/quantize.ts";
import { assertClose } from "../suite.ts";
import { openGguf } from "./file.ts";
import { fillTensor, overheadBytes, readRows, startCopy } from "./retype.ts";
import { SAMPLE_SPLITS } from "./testing.ts";
import { ggmlType } from "./types.ts";

async function logitsOf(path) {
  await using model = await loadGguf(path, { threads: 1 });
  return (await prefill(model.engine, 0, [5, 300, 17])).slice();
}

Deno.test("splits that are copied into one file, some matrices in BF16, compute the same", async () => {
  await using folder = await tempFolder();
  const [source, path] = [openGguf(SAMPLE_SPLITS[0]), join(folder.path, "copy.gguf")];
  const changed = source.tensors.filter(({ name }) => /ffn_(up|down)/.test(name));
  const type = ggmlType("BF16");
  await startCopy(source, path, new Map(changed.map(({ name }) => [name, type])), "bpw9.125");
  const copy = openGguf(path);
  for (const tensor of changed) {
    const target = copy.tensors.find(({ name }) => name === tensor.name);
    const values = (of, from, to) => readRows(of, from, to).values;
    await fillTensor(
      target,
      (from, to) => quantize(values(tensor, from, to), tensor.dims[1], type),
    );
    assertClose(values(target, 3, 5), values(tensor, 3, 5), 0.005);
  }
  assertClose(await logitsOf(path), await logitsOf(SAMPLE_SPLITS[0]), 0.1);
  const tensorBytes = sum(copy.tensors.map(({ bytes }) => bytes));
  assert.ok(statSync(path).size <= tensorBytes + overheadBytes(source));
});
