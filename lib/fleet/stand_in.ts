// A program for tests and the benchmark. With `URL NAME LEASE`, it is a real worker whose jobs do
// no work. With no arguments, it is that worker's child, and a job's model says how it goes.
import { setTimeout as sleep } from "node:timers/promises";
import { answerRequests } from "../base/channel.ts";
import { showProgress } from "../base/progress.ts";
import { thisHost } from "../host/identity.ts";
import { MEASUREMENT_FORMAT } from "../measure/rows.ts";
import type { Output } from "./messages.ts";
import type { Order } from "./runner.ts";

const speeds = { bandwidth_gb_per_s: 1, gflops: 1, int8_gops: 1 };
const host = { ...thisHost(), ...speeds, one_thread: speeds };

async function pretend({ task }: Order): Promise<Output> {
  if (task.kind !== "sweep") throw new Error("A stand-in runs only sweep jobs");
  const { model, recipe } = task.job;
  const [way, detail] = model.split("/")[1].split("-");
  if (way === "throws") throw new Error(`It failed on ${detail}`);
  if (way === "crashes") Deno.exit(7);
  if (way === "sleeps") await sleep(Number(detail));
  // As a native runtime does, it lets nothing else in its process run.
  if (way === "blocks") Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, +detail);
  const sizes = { bytes: 1, parameters: 1, bits_per_weight: 1 };
  return {
    rows: [{
      format: MEASUREMENT_FORMAT,
      kind: "quality",
      time: new Date().toISOString(),
      job_id: task.job_id,
      host,
      variant: { id: model, model, ...recipe, method: "stand-in", ...sizes },
      evaluation: "none",
      quality: { perplexity: 1 },
    }],
  };
}

const [url, name, lease] = Deno.args;
if (!url) await answerRequests(pretend);
showProgress(true);
await (await import("./worker.ts")).work({ url }, {
  name,
  leaseS: Number(lease),
  jobTimeoutS: 3600,
  signal: new AbortController().signal,
  host,
  program: import.meta.url,
});
