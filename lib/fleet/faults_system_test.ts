// Real workers and a real server, with jobs that only sleep or fail.
import assert from "node:assert/strict";
import { join } from "node:path";
import { tempHome, withEnv } from "../base/testing.ts";
import { thisHost } from "../host/identity.ts";
import { hostRows } from "../measure/store.ts";
import { cancel, connect } from "./task_set.ts";
import { FileStore } from "./file_store.ts";
import { gatherRows } from "./merge.ts";
import { readJobResult, taskId } from "./messages.ts";
import { TaskStream } from "./queue.ts";
import { sweepFleet, sweepTasks } from "./sweep.ts";
import { LocalServer, standInJobs, standInWorker, until } from "./testing.ts";
import { MAX_TRIES } from "./worker.ts";

const kind = thisHost().key;

async function startFleet(...names) {
  const stack = new AsyncDisposableStack();
  const home = stack.use(await tempHome()).path;
  const server = stack.use(await LocalServer.start(home));
  const access = { url: server.url };
  const connection = stack.use(await connect(access));
  const [jobs, results] = [
    await TaskStream.open(connection, "jobs"),
    await TaskStream.open(connection, "results"),
  ];
  const workers = names.map((name) => stack.use(standInWorker(server.url, name, 3)));
  for (const worker of workers) await worker.says(/is ready/);
  /** Leaves jobs as a coordinator that was killed does. */
  const abandon = async (planned) => {
    for (const task of await sweepTasks(planned, new FileStore(connection))) {
      await jobs.put({ kind, task: taskId(task) }, task);
    }
  };
  return Object.assign(stack, { home, server, access, jobs, results, workers, abandon });
}

async function assertStoredOnce(jobs) {
  const ids = (items) => items.map(({ job_id }) => job_id).sort();
  assert.deepEqual(ids(await hostRows()), ids(jobs));
}

Deno.test("hosts of one kind share jobs, and a job that blocks keeps its lease", async () => {
  await using fleet = await startFleet("a", "b");
  const jobs = standInJobs(["blocks-4500", ...Array(20).fill("ends")]);
  const { hosts: [{ workers }] } = await sweepFleet(jobs, fleet.access);
  await assertStoredOnce(jobs);
  assert.deepEqual(Object.keys(workers).sort(), ["a", "b"]);
  assert.doesNotMatch(fleet.workers.map(({ stderr }) => stderr).join(), /try 2/);
  await until(async () => !(await fleet.jobs.list()).length);
  assert.deepEqual(await fleet.results.list(), []);
});

Deno.test("a job that is delivered and answered twice is stored once", async () => {
  await using fleet = await startFleet("a", "b");
  const jobs = standInJobs(["sleeps-1000"]);
  const sweep = sweepFleet(jobs, fleet.access);
  const taker = () => fleet.workers.find(({ stderr }) => stderr.includes("sleeps"));
  await until(taker);
  const frozen = taker();
  frozen.signal("SIGSTOP");
  const [first] = (await sweep).rows;
  frozen.signal("SIGCONT");
  await until(async () => (await fleet.results.list()).length);

  await gatherRows(fleet.access);
  const again = await sweepFleet(jobs, fleet.access);
  assert.deepEqual([again.resumed, again.completed], [1, 0]);
  assert.deepEqual(await hostRows(), [first]);
  assert.deepEqual(await fleet.results.list(), []);
});

Deno.test("a server that is killed in the middle loses nothing, and one that is wiped is refilled", async () => {
  await using fleet = await startFleet("a", "b");
  const jobs = standInJobs(Array(60).fill("sleeps-30"));
  const sweep = sweepFleet(jobs, fleet.access);
  await until(async () => (await hostRows()).length >= 5);
  await fleet.server[Symbol.asyncDispose]();
  assert.ok((await hostRows()).length < jobs.length);
  await fleet.server.resume();
  assert.equal((await sweep).remaining, 0);
  await assertStoredOnce(jobs);

  await fleet.server[Symbol.asyncDispose]();
  await Deno.remove(join(fleet.home, "nats"), { recursive: true });
  await fleet.server.resume();
  assert.equal((await sweepFleet(standInJobs(["ends"]), fleet.access)).completed, 1);
});

Deno.test("a job that keeps failing is reported after its tries, and the others go on", async () => {
  using _ = withEnv({ HF_TOKEN: "hf_s3cret" });
  await using fleet = await startFleet("a");
  const jobs = standInJobs(["throws-hf_s3cret", "crashes", "ends"]);
  const { failures, completed } = await sweepFleet(jobs, fleet.access);
  assert.equal(completed, 1);
  assert.deepEqual(failures.map(({ job_id, tries, error }) => [job_id, tries, error]), [
    [jobs[0].job_id, MAX_TRIES, "It failed on ***"],
    [jobs[1].job_id, MAX_TRIES, "The job's process failed: it ended with exit code 7"],
  ]);
  assert.equal(fleet.workers[0].stderr.match(/crashes/g).length, MAX_TRIES);
  assert.ok(!fleet.workers[0].stderr.includes("s3cret"));

  // A local path is refused at once.
  const [task] = await sweepTasks(standInJobs(["ends"], "../up"), undefined);
  const taskKey = { kind, task: taskId(task) };
  await fleet.jobs.put(taskKey, task);
  await until(() => fleet.results.get(taskKey));
  const { error, tries } = readJobResult(taskKey, (await fleet.results.get(taskKey)).text);
  assert.match(`${tries} ${error}`, /^1 Bad job: a model must be on the Hub/);
});

Deno.test("results wait for their coordinator, even when the workers have left", async () => {
  await using fleet = await startFleet("a");
  const jobs = standInJobs(Array(5).fill("ends"));
  await fleet.abandon(jobs.slice(0, 3));
  await until(async () => (await fleet.results.list()).length === 3);
  await fleet.workers[0][Symbol.asyncDispose]();

  await gatherRows(fleet.access);
  await assertStoredOnce(jobs.slice(0, 3));
  const { hosts: [{ remaining, stranded }] } = await sweepFleet(jobs, fleet.access);
  assert.deepEqual([remaining, stranded], [2, true]);
  await assertStoredOnce(jobs.slice(0, 3));
  await assert.rejects(
    sweepFleet(jobs, { ...fleet.access, waitS: 1 }),
    /No worker answered in 1 s/,
  );

  await fleet.abandon([...jobs, ...jobs, ...standInJobs(["ends"], "other")]);
  assert.equal(await cancel(fleet.access, (files) => sweepTasks(jobs, files)), 5);
  assert.equal((await fleet.jobs.list()).length, 1);
});

Deno.test("a sweep ends at its time limit, and when its workers or its server stay away", async () => {
  await using fleet = await startFleet("a");
  const jobs = standInJobs(Array(40).fill("sleeps-300"));
  const limited = await sweepFleet(jobs, fleet.access, { timeLimitS: 1 });
  assert.ok(limited.remaining > 20 && !limited.hosts[0].stranded);
  assert.ok((await fleet.jobs.list()).length <= 1);

  const impatient = { ...fleet.access, waitS: 1 };
  const deserted = sweepFleet(jobs, impatient);
  await until(async () => (await fleet.jobs.list()).length > 10);
  fleet.workers[0].signal("SIGSTOP");
  assert.ok((await deserted).hosts[0].stranded);

  fleet.workers[0].signal("SIGCONT");
  const before = (await hostRows()).length;
  const cut = assert.rejects(sweepFleet(jobs, impatient), /has not answered for 1 s/);
  await until(async () => (await hostRows()).length > before);
  await fleet.server[Symbol.asyncDispose]();
  await cut;
});
