// The commands themselves, with real jobs on a tiny checkpoint.
import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { shippedPath } from "../base/paths.ts";
import { runLathe, tempFolder } from "../base/testing.ts";
import { allowedCpus } from "../host/limits.ts";
import { rowsIn } from "../measure/store.ts";
import { defaultText } from "../model/corpus.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { readResult, storedPathOf } from "../optimize/choice.ts";
import { denoLine, LocalServer, Spawned } from "./testing.ts";

const PASSWORD = "c0rrect/horse";
/** With no more permissions than docs/fleet.md asks for. */
const CONFIG = `authorization { users = [{ user: ada, password: "${PASSWORD}", permissions: {
  publish: ["lathe.>", "$JS.>", "$O.lathe.>"], subscribe: ["lathe.>", "_INBOX.>"] } }] }`;
const GRID = "--runtime onnx --precision f32,q4 --prune 0 --method nearest --threads 1 " +
  "--prompt-tokens 4,8 --output-tokens 2 --rounds 1 --quality-tokens 64 --json";

/** All of a row that does not depend on the clock or the host. */
function facts(rows) {
  return rows.map(({ job_id, kind, variant, settings, workload, evaluation, quality }) =>
    JSON.stringify([job_id, kind, variant, settings, workload, evaluation]) +
    quality?.perplexity.toPrecision(4)
  ).sort();
}

const cpus = allowedCpus() ?? [];

Deno.test("two workers under different CPU masks", { ignore: cpus.length < 2 }, async (t) => {
  await using stack = new AsyncDisposableStack();
  const folder = stack.use(await tempFolder()).path;
  await Deno.writeTextFile(join(folder, "nats.conf"), CONFIG);
  const server = stack.use(await LocalServer.start(folder, "--config", join(folder, "nats.conf")));
  const url = server.url.replace("//", `//ada:${encodeURIComponent(PASSWORD)}@`);
  const model = await tinyCheckpoint(folder);
  await Deno.writeTextFile(join(model, ".env"), "not part of the model");
  const env = (name) => ({ LATHE_HOME: join(folder, name) });
  const spawned = [];
  const start = (home, args, prefix = []) => {
    spawned.push(new Spawned([...prefix, ...denoLine("tasks/main.ts", ...args)], env(home)));
    return stack.use(spawned.at(-1));
  };
  const worker = (name, count) =>
    start(name, ["worker", "--fleet", url, "--name", name, "--lease", "3"], [
      "taskset",
      "-c",
      cpus.slice(0, count).join(),
    ]);
  const sweep = ["sweep", model, ...GRID.split(" ")];
  let [narrow, wide] = [worker("narrow", 1), worker("wide", 2)];

  await t.step("give the rows of a local sweep through a kill of each side", async () => {
    const local = runLathe(sweep, { env: env("local") });
    await Promise.all([narrow.says(/is ready/), wide.says(/is ready/)]);
    const first = start("lead", [...sweep, "--fleet", url]);
    await narrow.says(/onnx f32/);
    await narrow[Symbol.asyncDispose]();
    narrow = worker("narrow", 1);
    await first.says(/wide \[1\/4/);
    await first[Symbol.asyncDispose]();
    await narrow.says(/is ready/);
    const second = start("lead", [...sweep, "--fleet", url]);
    await second.says(/to do[^]*to do/);
    await server[Symbol.asyncDispose]();
    await narrow.says(/is gone/);
    await server.resume();
    assert.equal(await second.code, 0, second.stderr);

    const expected = facts(JSON.parse((await local).stdout).rows);
    const { hosts, remaining } = JSON.parse(second.stdout);
    const stored = await rowsIn([join(folder, "lead", "measurements")]);
    assert.equal(expected.length, 6);
    assert.deepEqual([hosts.map(({ host }) => host.threads).sort(), remaining], [[1, 2], 0]);
    for (const { key } of hosts) {
      assert.deepEqual(facts(stored.filter(({ host }) => host.key === key)), expected);
    }
    assert.match(narrow.stderr, /\(try \d of 4\)/);
  });

  await t.step("get only the files that make the model", () => {
    const names = readdirSync(join(folder, "wide", "fleet", "files"), { recursive: true });
    assert.ok(names.some((name) => name.endsWith("tiny-gpt2/model.safetensors")));
    assert.ok(!names.some((name) => name.endsWith(".env")));
  });

  await t.step("each choose a variant, on a text that was sent", async () => {
    const text = join(folder, "my text.txt");
    await Deno.writeTextFile(text, defaultText("evaluation").slice(0, 300));
    const flags = "--runtime onnx --method nearest --max-builds 1 --threads 1 --prompt-tokens 4 " +
      "--output-tokens 2 --objective quality --json";
    const choiceOf = (worker) => join(folder, worker, "choice.json");
    const own = await Deno.readTextFile(shippedPath("lib/optimize/testdata/choice_v1.json"));
    await Deno.writeTextFile(choiceOf("wide"), own);
    const run = start("lead", [
      "optimize",
      model,
      "--text",
      text,
      "--fleet",
      url,
      ...flags.split(" "),
    ]);
    assert.equal(await run.code, 0, run.stderr);
    const { results, report } = JSON.parse(run.stdout);
    assert.deepEqual(results.map(({ worker }) => worker), ["wide", "narrow"]);
    const stored = await rowsIn([join(folder, "lead", "measurements")]);
    for (const { worker, choice, host } of results) {
      assert.equal(choice.model, "tiny-gpt2");
      assert.ok(choice.measured.tokens < 300);
      assert.ok(choice.path.startsWith(join(folder, worker)) && existsSync(choice.path));
      assert.ok(stored.some((row) => !row.job_id && row.host.key === host.key));
    }
    // A worker that has a choice keeps it, and one that has none takes the fleet's.
    assert.equal(await Deno.readTextFile(choiceOf("wide")), own);
    assert.equal((await readResult(choiceOf("narrow"))).choice.path, results[1].choice.path);
    assert.ok(existsSync(storedPathOf(results[0])));
    assert.match(await Deno.readTextFile(report), /Host 1: 2 threads[^]*Host 2: 1 thread/);
  });

  await t.step("stop on a signal, and have shown and stored no secret", async () => {
    wide.signal("SIGTERM");
    assert.equal(await wide.code, 0);
    const home = join(folder, "lead");
    const files = readdirSync(home, { recursive: true }).filter((name) => /\.\w+$/.test(name));
    const texts = files.map((name) => Deno.readTextFileSync(join(home, name)));
    for (const text of [...texts, ...spawned.map(({ stdout, stderr }) => stdout + stderr)]) {
      assert.ok(!text.includes("c0rrect"));
    }
  });
});
