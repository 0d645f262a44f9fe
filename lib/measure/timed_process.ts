import { RequestChannel } from "../base/channel.ts";
import { noteOnce } from "../base/progress.ts";
import type { Variant } from "../variant/variant.ts";
import type { Round } from "./rounds.ts";
import { describeGpuUse, type EngineSettings, type GpuUse } from "../runtimes/engine.ts";
import { checkContext, type Workload } from "./workload.ts";

export interface TimingRequest {
  load?: { variant: Variant; settings: EngineSettings };
  prepare?: Workload;
  round?: true;
}

export interface TimingReply {
  round?: Round;
  contextTokens: number;
  cpuMs: number;
  peakMemoryBytes: number;
  gpu?: GpuUse;
}

/** A variant that is loaded in a process of its own. Take it with `await using`. */
export class TimedProcess implements AsyncDisposable {
  /** From the start of the process until the model was loaded. */
  loadMs = 0;
  peakMemoryBytes = 0;
  /** Spent in rounds, over all threads. */
  cpuMs = 0;
  #contextTokens = 0;
  #child: RequestChannel<TimingRequest, TimingReply>;

  private constructor(name: string, private signal?: AbortSignal) {
    this.#child = new RequestChannel(import.meta.resolve("./child.ts"), `Cannot measure ${name}`);
  }

  static async start(
    variant: Variant,
    settings: EngineSettings,
    signal?: AbortSignal,
  ): Promise<TimedProcess> {
    const startMs = performance.now();
    await using onFailure = new AsyncDisposableStack();
    const name = `${variant.model} (${variant.runtime} ${variant.precision})`;
    const timed = onFailure.use(new TimedProcess(name, signal));
    const reply = await timed.#ask({ load: { variant, settings } });
    if (reply.gpu) noteOnce(`Running ${describeGpuUse(reply.gpu)}`);
    timed.#contextTokens = reply.contextTokens;
    timed.loadMs = performance.now() - startMs;
    onFailure.move();
    return timed;
  }

  async prepare(workload: Workload): Promise<void> {
    checkContext(workload, this.#contextTokens);
    await this.#ask({ prepare: workload });
  }

  async round(): Promise<Round> {
    const { round, cpuMs } = await this.#ask({ round: true });
    this.cpuMs += cpuMs;
    return round!;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#child[Symbol.asyncDispose]();
  }

  async #ask(request: TimingRequest): Promise<TimingReply> {
    const reply = await this.#child.ask(request, this.signal);
    this.peakMemoryBytes = reply.peakMemoryBytes;
    return reply;
  }
}
