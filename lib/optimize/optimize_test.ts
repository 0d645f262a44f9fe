import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { homePath } from "../base/paths.ts";
import { denoArguments } from "../base/subprocess.ts";
import { runLathe, tempHome } from "../base/testing.ts";
import { compile } from "../variant/compile.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { choicePath, lastChoice, readResult } from "./choice.ts";
import { optimizeAndReport as optimize } from "../report/reported_choice.ts";
import { recommend } from "./recommend.ts";

Deno.test("the main job, on a tiny model", async (t) => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "llama");
  const small = {
    models: [model],
    max_tokens: 512,
    calibration_tokens: 1024,
    threads: 1,
    output_tokens: 8,
    max_builds: 2,
  };
  const flags = Object.entries(small).slice(1).flatMap((
    [key, value],
  ) => [`--${key.replace("_", "-")}`, `${value}`]);
  let first;

  await t.step("chooses from measurements beside the stock file, and writes a report", async () => {
    const prompts = join(home.path, "prompts.jsonl");
    await Deno.writeTextFile(prompts, '{"prompt": "Say no", "expected": "never said"}');
    const { code, stdout, stderr } = await runLathe([
      "optimize",
      model,
      ...flags,
      "--prompts",
      prompts,
      "--json",
    ]);
    assert.equal(code, 0, stderr);
    first = JSON.parse(stdout);
    const { choice, baseline, stock, peer, gain, variants, frontier, report } = first;
    assert.deepEqual([baseline.precision, baseline.measured.quality_loss, first.infeasibility], [
      "f32",
      0,
      null,
    ]);
    assert.deepEqual([stock.precision, stock.method], ["q4_k_m", "stock"]);
    assert.deepEqual([peer.path, peer.engine], [stock.path, "llama.cpp"]);
    assert.ok(stock.measured.decode_ms_per_token <= peer.measured.decode_ms_per_token);
    assert.match(first.reasons[0], /stock Q4_K_M file/);
    assert.ok(gain.over_stock > 0 && gain.over_peer > 0);
    assert.match(stderr, /ready to serve: lathe serve [^]*Trying/);
    const tried = new Set(variants.map(({ engine, method }) => `${method} ${engine}`));
    assert.ok(["exact lathe", "stock lathe"].every((kind) => tried.has(kind)));
    assert.ok(variants.some(({ method }) => method === "calibrated"));
    assert.match(stderr, /This will take about \d+ s/);
    const said = stderr.split("\n").filter((line) => /^\S/.test(line));
    assert.deepEqual(said, [...new Set(said)]);
    const within = variants.filter(({ measured }) => measured.quality_loss_interval[1] <= 0.05);
    const faster = within.filter(({ measured }) =>
      measured.decode_ms_per_token < choice.measured.decode_ms_per_token
    );
    assert.equal(
      faster.length,
      first.reasons.filter((each) => /would have won, but it/.test(each)).length,
    );
    // `evaluate` scores the file anew, in another process.
    const engine = choice.runtime === "gguf" ? ["--engine", choice.engine] : [];
    const scored = await runLathe([
      "evaluate",
      choice.path,
      ...engine,
      "--max-tokens",
      "512",
      "--json",
    ]);
    const seconds = choice.measured.decode_ms_per_token / 1000;
    const oes = 1 / (seconds * JSON.parse(scored.stdout).perplexity);
    assert.ok(Math.abs(choice.measured.oes / oes - 1) < 1e-3, `${choice.measured.oes} ${oes}`);
    assert.ok(
      frontier.some(({ path }) => path === choice.path) && existsSync(choice.path) &&
        existsSync(report),
    );
    assert.deepEqual([choice.measured.accuracy, choice.check.fault, choice.check.samples.length], [
      0,
      null,
      4,
    ]);
    assert.deepEqual(JSON.parse(JSON.stringify(await optimize({ ...small, prompts }))), first);
  });

  await t.step("an impossible budget exits with 3, and leaves the last choice alone", async () => {
    const { code, stdout, stderr } = await runLathe([
      "optimize",
      model,
      ...flags,
      "--max-builds",
      "1",
      "--max-memory",
      "1MB",
      "--json",
    ]);
    const { choice, infeasibility } = JSON.parse(stdout);
    assert.deepEqual([code, choice, infeasibility.limit], [3, null, "max_memory_bytes"]);
    assert.match(
      stderr,
      /No variant meets --max-memory 977 KiB; the nearest that can be met is --max-memory \d+/,
    );
    assert.deepEqual(await lastChoice(), first);
  });

  await t.step(
    "with no time it measures only the yardsticks, and can leave the choice alone",
    async () => {
      const { variants, warnings } = await optimize({
        ...small,
        calibration_tokens: undefined,
        max_minutes: 0.001,
        save: false,
      });
      assert.deepEqual(new Set(variants.map(({ method }) => method)), new Set(["exact", "stock"]));
      assert.match(warnings.join(), /no time to calibrate.*cut the search short/);
      assert.deepEqual(await lastChoice(), first);
    },
  );

  await t.step("Ctrl-C keeps the best so far", async () => {
    const kept = await Deno.readFile(choicePath());
    const args = denoArguments("tasks/main.ts", "optimize", model, ...flags, "--json");
    const child = new Deno.Command(Deno.execPath(), { args, stdout: "piped", stderr: "piped" })
      .spawn();
    let [said, isSignalled] = ["", false];
    for await (const text of child.stderr.pipeThrough(new TextDecoderStream())) {
      if (isSignalled || !/Trying[^]*Trying/.test(said += text)) continue;
      child.kill("SIGINT");
      isSignalled = true;
    }
    const { choice, warnings } = await new Response(child.stdout).json();
    assert.equal((await child.status).code, 130);
    assert.match(warnings.join(), /search was stopped/);
    assert.deepEqual((await lastChoice()).choice, choice);
    await Deno.writeFile(choicePath(), kept);
  });

  await t.step("a damaged choice and a damaged variant are both made again", async () => {
    const { path, runtime } = first.baseline;
    const weights = runtime === "onnx" ? join(path, "weights.bin") : path;
    const [sound, choice] = [await Deno.readFile(weights), await Deno.readFile(choicePath())];
    await Deno.writeFile(weights, sound.slice().fill(0, sound.length / 2));
    await Deno.writeTextFile(choicePath(), "{");
    await assert.rejects(lastChoice(), /choice.json is damaged.*lathe optimize/);
    const again = await optimize({ ...small, max_minutes: 0.001 });
    assert.equal((await lastChoice()).choice.path, again.choice.path);
    assert.deepEqual(await Deno.readFile(weights), sound);
    await Deno.writeFile(choicePath(), choice);
  });

  await t.step("a recommendation builds nothing, and tells measured from predicted", async () => {
    const built = readdirSync(homePath("variants"));
    const { variants, baseline } = await recommend({ output_tokens: 8, threads: 1 });
    assert.ok(baseline.measured && variants.some(({ measured }) => !measured));
    assert.ok(variants.every(({ measured, path, predicted }) => predicted && !measured === !path));
    assert.deepEqual(readdirSync(homePath("variants")), built);
  });

  await t.step(
    "among GGUF files the most precise is the baseline, and is rounded further",
    async () => {
      const models = [];
      for (const precision of ["q5", "f16"]) {
        models.push(join(home.path, `${precision}.gguf`));
        await Deno.copyFile(
          (await compile(model, { runtime: "gguf", precision, method: "quick" })).path,
          models.at(-1),
        );
      }
      const { baseline, variants, reasons } = await optimize({
        ...small,
        models,
        objective: "memory",
        max_memory: 1,
        max_builds: 1,
      });
      assert.deepEqual([baseline.path, reasons], [models[1], []]);
      assert.ok(variants.some(({ path }) => path === models[0]));
      assert.ok(variants.some(({ path, model }) => model === models[1] && path !== model));
    },
  );
});

Deno.test("a choice stored in format 1 still opens, and a newer format is refused by name", async () => {
  await using home = await tempHome();
  const { choice } = await readResult(
    fileURLToPath(new URL("testdata/choice_v1.json", import.meta.url)),
  );
  assert.ok(choice.measured.decode_ms_per_token > 0 && choice.settings.threads > 0);
  await Deno.writeTextFile(join(home.path, "choice.json"), '{"format": 3}');
  await assert.rejects(lastChoice(), /result format 3.*upgrade Lathe/);
});
