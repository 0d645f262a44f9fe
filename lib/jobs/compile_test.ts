import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { homePath } from "../base/paths.ts";
import { runLathe, tempHome } from "../base/testing.ts";
import { tinyEmbedder } from "../embed/testing.ts";
import { compile, evaluate, LimitError, optimize } from "../mod.ts";
import { listTensors, readTensor, writeSafetensors } from "../model/safetensors.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { tinyGguf } from "../runtimes/gguf/testing.ts";

/** The tiny llama, with each tensor as `change` leaves it. */
async function changedCheckpoint(home, change) {
  const model = await tinyCheckpoint(home, "llama");
  const path = join(model, "model.safetensors");
  const tensors = listTensors(path).map((tensor) => ({ ...tensor, all: readTensor(tensor) }));
  tensors.forEach(({ name, all }) => change(name, all));
  writeSafetensors(path, tensors.map((each) => ({ ...each, values: () => each.all })));
  return model;
}

/** Two channels of the head's input cancel exactly, until they are rounded apart. */
function fragile(name, values) {
  const width = 64;
  const copyChannel = () => {
    for (let at = 0; at < values.length; at += width) values[at + 32] = values[at];
  };
  if (/(o|down)_proj/.test(name)) values.fill(0);
  if (/embed_tokens/.test(name)) copyChannel();
  if (name === "model.norm.weight") [values[0], values[32]] = [2e4, -2e4];
}

Deno.test("a ruined variant is refused with 3 and what is nearest, until the limit is lifted", async () => {
  await using home = await tempHome();
  const model = await changedCheckpoint(home.path, fragile);
  const options = { precision: "q4", method: "quick" };
  const flags = ["--precision=q4", "--method=quick", "--json"];
  const { code, stdout, stderr } = await runLathe(["compile", model, ...flags]);
  assert.equal(code, 3, stderr);
  const { path, infeasibility: { limit, requested, nearest, message } } = JSON.parse(stdout);
  assert.deepEqual([path, limit, requested], [null, "max_quality_loss", 0.3]);
  assert.match(message, /--method calibrated, or --precision q\d. --max-quality-loss \d+% accepts/);
  assert.ok(stderr.includes(message));
  await assert.rejects(compile(model, options), LimitError);
  await assert.rejects(compile(model, { ...options, prune: 0.25 }), /limit is 30.*--prune 12.5%/);

  const lifted = await compile(model, {
    ...options,
    max_quality_loss: /(\d+%) acc/.exec(message)[1],
  });
  assert.match(lifted.warnings[0], /lost much/);
  assert.ok(lifted.quality_loss <= nearest && lifted.quality_loss > 0.3);
  const { quality_loss } = await evaluate(lifted.path, { baseline: model, max_tokens: 1024 });
  assert.ok(Math.abs(Math.log1p(quality_loss) / Math.log1p(lifted.quality_loss) - 1) < 0.3);

  const exact = await compile(model);
  assert.deepEqual([exact.quality_loss, exact.warnings], [0, []]);
  await assert.rejects(compile(exact.id, options), LimitError);
});

Deno.test("a sound variant passes, and f16 that overflows is refused whatever the limit", async () => {
  await using home = await tempHome();
  const model = await changedCheckpoint(home.path, (name, values) => {
    if (/1.mlp.up_proj/.test(name)) values[0] = 1e5;
  });
  const { quality_loss, warnings } = await compile(model, { precision: "bf16" });
  assert.ok(Math.abs(quality_loss) < 0.02 && !warnings.length, `${quality_loss}`);
  await assert.rejects(
    compile(model, { precision: "f16", max_quality_loss: "1000%" }),
    /f16 cannot hold: use --precision f32/,
  );
});

Deno.test("an option that would be ignored is refused by name, and nothing is built", async () => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "llama");
  const [fine, coarse] = [
    await tinyGguf(home.path, "llama", "f16"),
    await tinyGguf(home.path, "llama", "q4"),
  ];
  const calibration = join(home.path, "short.txt");
  await Deno.writeTextFile(calibration, "Too short.");
  const tokens = { calibration_tokens: 512 };
  for (
    const [target, options, message] of [
      [model, { precision: "q4", method: "quick", ...tokens }, /leave out --calibration-tokens/],
      [model, { precision: "q4", method: "nearest", calibration }, /leave out --calibration$/],
      [model, { precision: "q4", method: "stock", ...tokens }, /leave out --calibration-tokens/],
      [model, { precision: "q4", method: "stock", prune: 0.2 }, /stock takes .* no --prune/],
      [model, tokens, /needs no calibration: leave out --calibration-tokens/],
      [model, { precision: "f16", method: "calibrated" }, /leave out --method calibrated/],
      [fine, { precision: "q8", calibration }, /leave out --calibration$/],
      [model, { precision: "q4", system: "Be brief." }, /--system needs --calibration/],
      [model, { precision: "q4", input_column: "a", calibration }, /--input-column needs/],
      [model, { precision: "q4", calibration }, /Too little calibration text/],
      [model, { calibrationTokens: 512 }, /did you mean calibration_tokens/],
      [model, { precision: "mix25" }, /no precision "mix25".*bpw4.5/],
      [model, { prune: 20 }, /20% or 2000%/],
      [model, { prune: 0.95 }, /--prune must be from 0 to 0.9/],
    ]
  ) await assert.rejects(compile(target, options), { name: "InputError", message });
  for (
    const [options, message] of [
      [{ model, method: "quick", ...tokens }, /leave out --calibration-tokens/],
      [{ model, max_builds: 0, ...tokens }, /compresses nothing: leave out --calibration-tokens/],
      [{ model: coarse, ...tokens }, /too coarse.*leave out --calibration-tokens/],
      [{ model: fine, runtime: "onnx" }, /--runtime onnx needs a checkpoint/],
    ]
  ) await assert.rejects(optimize(options), { name: "InputError", message });
  assert.deepEqual(existsSync(homePath("variants")) ? readdirSync(homePath("variants")) : [], []);
});

Deno.test("an embedder compiles to a precision, and takes no other step", async () => {
  await using home = await tempHome();
  const { model, quality_loss } = await compile(await tinyEmbedder(home.path), { precision: "q8" });
  assert.ok(quality_loss > 0 && quality_loss < 0.005);
  await assert.rejects(compile(model, { prune: 0.5 }), /--prune has no use/);
});
