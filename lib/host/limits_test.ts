import assert from "node:assert/strict";
import { mkdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { tempFolder } from "../base/testing.ts";
import {
  allowedCpus,
  availableMemoryBytes,
  promptThreads,
  usableMemoryBytes,
  usableThreads,
} from "./limits.ts";
import { placeThreads, usableCpus } from "./topology.ts";

/** The kernel files of a host with 16 cores of two threads each, and then `files`. */
async function host(files: Record<string, string>) {
  const folder = await tempFolder();
  const all: Record<string, string> = {
    "proc/self/status": "Name:\tdeno\nCpus_allowed_list:\t0-63\n",
    "proc/self/cgroup": "0::/pods/one\n",
    "proc/meminfo": "MemTotal: 9000000 kB\nMemAvailable: 8000000 kB\n",
    "sys/devices/system/cpu/online": "0-31\n",
    "sys/fs/cgroup/pods/one/cpu.max": "max 100000\n",
    "sys/fs/cgroup/pods/one/memory.max": "max\n",
    ...files,
  };
  for (let cpu = 0; cpu < 32; cpu++) {
    const siblings = `${cpu % 16},${cpu % 16 + 16}\n`;
    all[`sys/devices/system/cpu/cpu${cpu}/topology/thread_siblings_list`] = siblings;
  }
  for (const [path, text] of Object.entries(all)) {
    await mkdir(dirname(join(folder.path, path)), { recursive: true });
    await Deno.writeTextFile(join(folder.path, path), text);
  }
  return folder;
}

const THREAD_CASES: [string, Record<string, string>, number][] = [
  ["no limit", {}, 16],
  ["a quota of 1.5", { "sys/fs/cgroup/pods/one/cpu.max": "150000 100000\n" }, 1],
  ["a quota of 0.2", { "sys/fs/cgroup/pods/one/cpu.max": "20000 100000\n" }, 1],
  ["a quota of 24", { "sys/fs/cgroup/pods/one/cpu.max": "2400000 100000\n" }, 16],
  ["a quota on the parent", { "sys/fs/cgroup/pods/cpu.max": "400000 100000\n" }, 4],
  ["a version 1 quota, seen from inside a container", {
    "proc/self/cgroup": "3:cpu,cpuacct:/docker/abc\n0::/\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000\n",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
  }, 3],
  ["one CPU", { "proc/self/status": "Cpus_allowed_list:\t0\n" }, 1],
  ["six CPUs on four cores", { "proc/self/status": "Cpus_allowed_list:\t0-2,16-17,20\n" }, 4],
];

for (const [name, files, threads] of THREAD_CASES) {
  Deno.test(`usableThreads() is ${threads} on 16 cores with ${name}`, async () => {
    await using root = await host(files);
    assert.equal(usableThreads(root.path), threads);
  });
}

Deno.test("a container's memory limit binds, and its file cache counts as free", async () => {
  await using root = await host({
    "sys/fs/cgroup/pods/memory.max": "1000000\n",
    "sys/fs/cgroup/pods/memory.current": "700000\n",
    "sys/fs/cgroup/pods/memory.stat": "anon 400000\ninactive_file 200000\nactive_file 100000\n",
  });
  assert.equal(usableMemoryBytes(root.path), 1000000);
  assert.equal(availableMemoryBytes(root.path), 600000);
});

Deno.test("usableThreads() is 1 under taskset -c with one CPU", {
  ignore: Deno.build.os !== "linux",
}, async () => {
  const module = JSON.stringify(import.meta.resolve("./limits.ts"));
  const code = `console.log(String((await import(${module})).usableThreads()))`;
  const args = ["-c", String(allowedCpus()![0]), Deno.execPath(), "eval", code];
  const { stdout } = await new Deno.Command("taskset", { args }).output();
  assert.equal(new TextDecoder().decode(stdout).trim(), "1");
});

const range = (first, end) => Array.from({ length: end - first }, (_, at) => first + at);

Deno.test("prompts take shared cores too, within the quota", async () => {
  await using free = await host({});
  await using limited = await host({ "sys/fs/cgroup/pods/cpu.max": "2050000 100000\n" });
  assert.deepEqual([free, limited].map(({ path }) => promptThreads(path)), [32, 20]);
  assert.deepEqual(placeThreads(16, 32, usableCpus(free.path)), { cpus: [], nodes: [] });
});

Deno.test("threads are bound to memory nodes only when they need several", async () => {
  await using root = await host({
    "sys/devices/system/node/has_memory": "0,2\n",
    "sys/devices/system/node/node0/cpulist": "0-7,16-23\n",
    "sys/devices/system/node/node2/cpulist": "8-15,24-31\n",
  });
  const cpus = usableCpus(root.path);
  assert.deepEqual(placeThreads(8, 8, cpus), { cpus: [], nodes: [] });
  const placed = placeThreads(12, 32, cpus);
  assert.deepEqual(placed.nodes, [...Array(6).fill(0), ...Array(6).fill(2)]);
  assert.deepEqual(placed.cpus[6], [...range(8, 16), ...range(24, 32)]);
  assert.equal(placed.cpus.filter((set) => set.includes(0)).length, 16);
  assert.deepEqual(placeThreads(33, 33, cpus).cpus, []);
});

Deno.test("performance cores are taken first, then efficiency cores, then shared ones", async () => {
  await using root = await host({
    "proc/self/status": "Cpus_allowed_list:\t0-5,20-21\n",
    "sys/devices/cpu_atom/cpus": "0-3\n",
  });
  const { cpus } = placeThreads(2, 7, usableCpus(root.path));
  const [fast, slow] = [[4, 5, 20, 21], range(0, 4)];
  assert.deepEqual(cpus, [fast, fast, slow, slow, slow, slow, fast]);
});
