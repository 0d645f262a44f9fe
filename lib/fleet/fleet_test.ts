import assert from "node:assert/strict";
import { join } from "node:path";
import * as fc from "fast-check";
import { PROJECT_FLAGS } from "../base/packages.ts";
import { shippedPath } from "../base/paths.ts";
import { tempHome, withEnv } from "../base/testing.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { makeJob } from "../optimize/job.ts";
import { parseAddress, redact } from "./address.ts";
import { parseAnnouncement, parseTask, readJobResult, storedIn, taskId } from "./messages.ts";
import { Runner } from "./runner.ts";
import { standInJobs } from "./testing.ts";

const STORED = `sha256:${"a".repeat(64)}`;
const NO_ENV = { NATS_USER: "", NATS_PASSWORD: "", NATS_TOKEN: "" };

function sweepTask(model) {
  const { job_id, ...spec } = standInJobs(["ends"])[0];
  return { format: 1, kind: "sweep", job_id, job: makeJob({ ...spec, model }) };
}

Deno.test("a URL gives its servers apart from its credentials", () => {
  using _ = withEnv(NO_ENV);
  assert.deepEqual(parseAddress("tls://ada:a%2Fb@one:1, nats://[::1],two"), {
    servers: ["one:1", "[::1]:4222", "two:4222"],
    tls: true,
    user: "ada",
    pass: "a/b",
  });
  assert.equal(parseAddress("nats://t0ken@host").token, "t0ken");
  for (const url of ["", "http://host", "nats://", "nats://host/path", "nats://a:%zz@host"]) {
    assert.throws(() => parseAddress(url), { name: "InputError" });
  }
});

Deno.test("no part of a password, however it is written, is in what can be printed", async () => {
  using _ = withEnv(NO_ENV);
  const part = fc.constantFrom(..."/#?,@:% \\[]", "777", "zqx", "nats://");
  const property = fc.property(fc.array(part, { minLength: 1, maxLength: 5 }), (parts) => {
    const password = parts.join("");
    const encoded = parseAddress(`nats://ada:${encodeURIComponent(password)}@host`);
    assert.deepEqual([encoded.pass, encoded.servers], [password, ["host:4222"]]);
    let shown;
    try {
      shown = parseAddress(`nats://ada:${password}@host`).servers.join();
    } catch (error) {
      shown = error.message;
    }
    assert.doesNotMatch(shown, /777|zqx/);
  });
  await fc.assert(property, { seed: 1, numRuns: 3000 });
  assert.equal(
    redact("a/b or a%2Fb\n\x1b[2J at https://u:p@hub", { pass: "a/b" }),
    "*** or *** [2J at https://***@hub",
  );
});

Deno.test("a job may name the Hub or the object store, and never a path", async () => {
  const optimize = (options) => JSON.stringify({ format: 1, kind: "optimize", options });
  for (const model of ["gpt2", "a/b", "a/b:Q4_K_M", STORED]) {
    parseTask(JSON.stringify(sweepTask(model)));
    parseTask(optimize({ models: [model] }));
  }
  const paths = [
    "/srv/m",
    "./m",
    "../m",
    "a/../b",
    "~/m",
    "a/b/c",
    "C:\\m",
    "C:m",
    ".",
    "sha256:..",
  ];
  for (const path of paths) {
    assert.throws(() => parseTask(JSON.stringify(sweepTask(path))), /never a path/);
    assert.throws(() => parseTask(optimize({ models: [path] })), /never a path/);
    assert.throws(() => parseTask(optimize({ model: path })), /Bad job/);
  }
  for (const key of ["text", "prompts", "calibration"]) {
    assert.throws(() => parseTask(optimize({ [key]: "notes.txt" })), /never a path/);
    assert.deepEqual(storedIn(parseTask(optimize({ [key]: STORED }))), [STORED]);
  }
  assert.throws(() => parseTask(optimize({ run: "code" })), /Bad job/);
  const anything = fc.property(fc.oneof(fc.json(), fc.string()), (text) => {
    assert.throws(() => parseTask(text), { name: "InputError" });
  });
  await fc.assert(anything, { seed: 1 });
});

Deno.test("messages of format 1 still read, and a newer format is refused by name", async () => {
  const sample = JSON.parse(await Deno.readTextFile(new URL("testdata/v1.json", import.meta.url)));
  const [task, answer, announcement] = [sample.task, sample.answer, sample.announcement]
    .map((message) => JSON.stringify(message));
  const taskKey = { kind: parseAnnouncement(announcement).host.key, task: taskId(parseTask(task)) };
  assert.equal(taskKey.task, sample.task_id);
  assert.deepEqual(readJobResult(taskKey, answer), sample.answer);
  assert.match(readJobResult({ ...taskKey, kind: "other" }, answer).error, /limits have changed/);
  assert.match(readJobResult(taskKey, '{"format":2}').error, /fleet format 2.*upgrade/);
  assert.throws(() => parseTask('{"format":2}'), /fleet format 2.*upgrade/);
});

Deno.test("a runner stops a job that blocks, and then takes another", async () => {
  await using runner = new Runner(import.meta.resolve("./stand_in.ts"));
  const run = (way, signal = new AbortController().signal) =>
    runner.run({ task: sweepTask(`stand-in/${way}`), paths: {} }, signal);
  await run("ends");
  await assert.rejects(run("blocks-600000", AbortSignal.timeout(50)), { name: "TimeoutError" });
  assert.equal((await run("ends")).rows.length, 1);
});

Deno.test("a Hub id does not reach a folder of that name beside the worker", async () => {
  await using home = await tempHome();
  using _ = withEnv({ HF_HUB_OFFLINE: "1", HF_HOME: join(home.path, "hub") });
  await tinyCheckpoint(home.path);
  await using stack = new AsyncDisposableStack();
  stack.adopt(Deno.cwd(), Deno.chdir);
  Deno.chdir(home.path);
  const order = { task: sweepTask("tiny-gpt2"), paths: {} };
  const run = stack.use(new Runner()).run(order, new AbortController().signal);
  await assert.rejects(run, /tiny-gpt2 is not in the cache/);
});

Deno.test("without --fleet, no NATS package loads", async () => {
  const graph = async (file) => {
    const args = ["info", "--json", ...PROJECT_FLAGS, shippedPath(file)];
    const { stdout } = await new Deno.Command(Deno.execPath(), { args }).output();
    return JSON.parse(new TextDecoder().decode(stdout));
  };
  const loadsNats = async (file) => {
    const { roots, modules } = await graph(file);
    const loaded = new Set(roots);
    for (const specifier of loaded) {
      const { dependencies = [] } = modules.find((each) => each.specifier === specifier) ?? {};
      for (const { code, isDynamic } of dependencies) {
        if (code && !isDynamic) loaded.add(code.specifier);
      }
    }
    return [...loaded].some((specifier) => specifier.includes("@nats-io"));
  };
  assert.ok(await loadsNats("lib/fleet/sweep.ts"));
  for (const name of ["sweep", "optimize", "train", "worker"]) {
    assert.ok(!await loadsNats(`tasks/${name}.ts`), name);
  }
});
