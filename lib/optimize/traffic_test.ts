import assert from "node:assert/strict";
import { join } from "node:path";
import { seededRandom } from "../base/random.ts";
import { runLathe, tempHome } from "../base/testing.ts";
import { NO_DRIFT } from "../measure/drift.ts";
import { tinyGguf } from "../runtimes/gguf/testing.ts";
import { serve } from "../server/serve.ts";
import { listVariants } from "../variant/library.ts";
import { laterBoundMs, TrafficRunner } from "./traffic.ts";

const SETUP = { path: "model", serving: {} };

/** A server whose p95 is `p95Of` its options, and the orders that it was given. */
function madeUp(rows, p95Of, error_causes = []) {
  const orders = [];
  const requests = Array.from({ length: rows }, (_, row) => ({ row }));
  const runner = new TrafficRunner({ requests, users: 8 }, (order) => {
    orders.push(order);
    const errors = error_causes.length;
    const p95_ms = p95Of(order.serving);
    return Promise.resolve({ users: 8, p95_ms, errors, error_causes, warnings: [] });
  });
  return { runner, orders };
}

Deno.test("the bound from five timings holds for 19 in 20 later ones", () => {
  const random = seededRandom(1);
  const normal = () => Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());
  const timing = () => 1000 * Math.exp(0.1 * normal());
  const holds = () => timing() <= laterBoundMs(Array.from({ length: 5 }, timing), NO_DRIFT);
  const held = Array.from({ length: 10_000 }, holds).filter(Boolean).length;
  assert.ok(held > 9400 && held < 9600, `${held}`);
  assert.equal(Math.round(laterBoundMs([100], { decode: 0.2 })), 120);
});

Deno.test("other slots are taken for a clear gain only, and proved on rows from the whole file", async () => {
  const p95Of = ({ slots, speculation }) => (slots === 4 ? 700 : 1000) - (speculation ? 0 : 20);
  const { runner, orders } = madeUp(1000, p95Of);
  const proof = await runner.tune(SETUP, await runner.sample(SETUP, NO_DRIFT), NO_DRIFT);
  assert.deepEqual([proof.slots, proof.speculation], [4, true]);
  assert.deepEqual(proof.replays_p95_ms, [700, 700, 700, 700, 700]);
  const { requests } = orders.at(-1);
  assert.deepEqual([new Set(requests).size, requests.at(-1).row], [200, 995]);
});

Deno.test("a failed request leaves no bound, and a refused row ends the search", async () => {
  const failing = (cause) => madeUp(3, () => 10, [{ cause }]).runner.sample(SETUP, NO_DRIFT);
  assert.equal((await failing("HTTP 503")).p95_bound_ms, null);
  await assert.rejects(failing("HTTP 400: too long"), /refuses a row of --requests.*too long/);
});

Deno.test("optimize grades a given file and replays its requests, and builds nothing", async () => {
  await using home = await tempHome();
  const model = await tinyGguf(home.path, "llama");
  const built = (await listVariants()).length;
  const [file, schema] = [join(home.path, "tickets.csv"), join(home.path, "schema.json")];
  await Deno.writeTextFile(file, "ticket,a,b\n<b>late</b>,x,y\ntwice,x,z\n");
  await Deno.writeTextFile(schema, '{"const": {"a": "x", "b": "y"}}');
  const { code, stdout, stderr } = await runLathe([
    ...["optimize", model, "--prompts", file, "--requests", file, "--schema", schema],
    ..."--users 2 --max-p95-ms 1e7 --max-builds 0 --max-tokens 64 --threads 1 --json".split(" "),
  ]);
  assert.equal(code, 0, stderr);
  const { choice, stock, task, workload, report } = JSON.parse(stdout);
  assert.deepEqual([choice.path, stock, (await listVariants()).length], [model, null, built]);
  assert.deepEqual([choice.measured.fields, task.wrong[0].line], [{ a: 1, b: 0.5 }, 3]);
  const { users, errors, replays_p95_ms, p95_bound_ms } = choice.replay;
  assert.deepEqual([users, workload.concurrency, errors, replays_p95_ms.length], [2, 2, 0, 5]);
  assert.ok(Math.max(...replays_p95_ms) <= p95_bound_ms);
  assert.match(await Deno.readTextFile(report), /Line 2: “&lt;b&gt;late[^]*Your traffic/);

  await using server = await serve({ targets: ["choice"], port: 0 });
  assert.equal(server.models[0].options.slots, choice.replay.slots);
  assert.doesNotMatch(await (await fetch(`${server.url}/policy`)).text(), /late<|twice/);
});
