// The loop over a network's steps: its schedule, progress, deadline and checkpoints.
import { existsSync } from "node:fs";
import { writeAtomically } from "../../base/atomic.ts";
import { messageOf } from "../../base/errors.ts";
import { readExactly, writeAll } from "../../base/files.ts";
import { note, progress, warn } from "../../base/progress.ts";
import { seededRandom } from "../../base/random.ts";
import { indices } from "../../math/matrix.ts";
import { shuffled, sum } from "../../math/stats.ts";
import type { LoopOptions, LoopResult, Network } from "./types.ts";

type Trained = Pick<Network<unknown>, "step" | "save" | "restore">;

interface State {
  /** The share of the schedule that has passed. */
  passed: number;
  losses: number[];
  seconds: number;
}

/** A checkpoint is only worth a run's remainder, so one of another format is set aside. */
const FORMAT = 1;
/** The latest steps, whose time stands for that of the next ones. */
const TIMED_STEPS = 50;

/** For each step, its rows out of `count`. Each epoch has an order of its own. */
export function shuffledBatches(
  count: number,
  batchSize: number,
  seed: number,
): (step: number) => number[] {
  const steps = Math.ceil(count / batchSize);
  let latest: { epoch: number; order: number[] } | undefined;
  return (step) => {
    const epoch = Math.floor(step / steps);
    if (latest?.epoch !== epoch) {
      latest = { epoch, order: shuffled(indices(0, count), seededRandom(seed + epoch * 2 ** 32)) };
    }
    const edge = (offset: number) => Math.floor((step % steps + offset) * count / steps);
    return latest.order.slice(edge(0), edge(1));
  };
}

export async function train(network: Trained, options: LoopOptions): Promise<LoopResult> {
  const { label, steps, learningRate, warmupShare = 0.06, finalShare = 0, signal } = options;
  const { deadlineMs = Infinity, checkpoint, checkpointSeconds = 120 } = options;
  const state = checkpoint && resume(network, checkpoint, steps) ||
    { passed: 0, losses: [], seconds: 0 };
  const { losses } = state;
  if (losses.length && state.passed < 1) note(`${label}: resuming at step ${losses.length + 1}`);
  using bar = progress(label, 1 - state.passed);
  const stepsMs: number[] = [];
  let saved = { steps: losses.length, atMs: Date.now(), tookMs: 0 };
  async function save(): Promise<void> {
    if (!checkpoint || saved.steps === losses.length) return;
    const startMs = Date.now();
    await writeCheckpoint(network, checkpoint, steps, state);
    saved = { steps: losses.length, atMs: Date.now(), tookMs: Date.now() - startMs };
  }

  while (losses.length < steps && state.passed < 1 && !signal?.aborted) {
    const startMs = Date.now();
    const leftMs = deadlineMs - startMs - saved.tookMs;
    if (leftMs <= Math.max(0, ...stepsMs)) break;
    const affordable = stepsMs.length ? leftMs * stepsMs.length / sum(stepsMs) : Infinity;
    const stepsLeft = Math.min(steps - losses.length, Math.floor(affordable));
    const stride = (1 - state.passed) / stepsLeft;
    const rising = (state.passed + stride) / warmupShare;
    const falling = finalShare + (1 - finalShare) * (1 - state.passed) / (1 - warmupShare);
    const loss = await options.batch(losses.length);
    await network.step(learningRate * Math.min(1, rising, falling));
    losses.push(loss);
    state.passed = stepsLeft === 1 ? 1 : state.passed + stride;
    const tookMs = Date.now() - startMs;
    state.seconds += tookMs / 1000;
    if (stepsMs.push(tookMs) > TIMED_STEPS) stepsMs.shift();
    bar.advance(stride);
    if (Date.now() - saved.atMs >= 1000 * checkpointSeconds) await save();
  }
  if (Date.now() + saved.tookMs < deadlineMs) await save();
  signal?.throwIfAborted();
  return { steps: losses.length, losses, seconds: state.seconds };
}

/** Five numbers, a loss for each step so far, and the network's own state. */
function writeCheckpoint(network: Trained, path: string, steps: number, state: State) {
  const { passed, losses, seconds } = state;
  return writeAtomically(path, async (scratch) => {
    using file = await Deno.create(scratch);
    writeAll(file, Float64Array.from([FORMAT, steps, losses.length, passed, seconds, ...losses]));
    network.save(file);
  });
}

function resume(network: Trained, path: string, steps: number): State | undefined {
  if (!existsSync(path)) return undefined;
  using file = Deno.openSync(path);
  try {
    const header = new Float64Array(5);
    readExactly(file, 0, header);
    const [format, planned, done, passed, seconds] = header;
    if (format !== FORMAT || planned !== steps || !(done <= steps)) {
      throw new RangeError("it is of another run");
    }
    const losses = new Float64Array(done);
    readExactly(file, header.byteLength, losses);
    network.restore(file);
    return { passed, losses: [...losses], seconds };
  } catch (error) {
    // A failed read may have left half of the weights changed.
    if ((error as { code?: string }).code) throw error;
    warn(`Training starts over, since ${path} cannot be used: ${messageOf(error)}`);
  }
}
