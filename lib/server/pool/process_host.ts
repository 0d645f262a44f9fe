import { Channel, receivedError } from "../../base/channel.ts";
import { restWhenIdle } from "../idle.ts";
import type { HostInfo, Launch, ModelHost } from "./host.ts";
import type { EmbedderSpec, Fallback, FromEngine, HostSpec, ToEngine } from "./messages.ts";

const ENGINE_PROGRAM = import.meta.resolve("./engine_process.ts");
const TASK_PROGRAM = import.meta.resolve("./task_process.ts");

type Child = Channel<ToEngine, FromEngine>;

/** Any engine that works reports now and then. */
const worked = restWhenIdle();
let waiting: Child | undefined;

/**
 * Lets the next model's process start up while the server still finds out what it is to load.
 * Disposal ends it, if no model has taken it.
 */
export function startEngineProcess(): Disposable {
  const child = waiting ??= new Channel(ENGINE_PROGRAM, () => {});
  return {
    [Symbol.dispose]() {
      if (waiting !== child) return;
      waiting = undefined;
      child.kill();
    },
  };
}

function childFor(program: string, receive: (message: FromEngine) => void): Child {
  if (program !== ENGINE_PROGRAM || !waiting) return new Channel(program, receive);
  const child = Object.assign(waiting, { receive });
  waiting = undefined;
  return child;
}

export interface DeviceListener {
  /** At each start, with `HostInfo.gpu`. */
  placed(gpu?: string): void;
  fellBack(fallback: Fallback): void;
}

/** Runs a model in a process of its own. */
export function inOwnProcess(spec: HostSpec | EmbedderSpec, device?: DeviceListener): Launch {
  const [{ model }, program] = "variant" in spec
    ? [spec.variant, spec.variant.task?.kind === "encoder" ? TASK_PROGRAM : ENGINE_PROGRAM]
    : [spec.target, import.meta.resolve("./embedder_process.ts")];
  return (listener) => {
    const ready = Promise.withResolvers<ModelHost>();
    let running = false;
    let failure: Error | undefined;
    let info: HostInfo | undefined;
    const child = childFor(program, (message) => {
      if ("report" in message) return worked(false), listener.report(message.report, message.cpuMs);
      if ("failed" in message) return failure = receivedError(message);
      if ("fallback" in message) {
        if (info && message.fallback.engine) Object.assign(info, { gpuShare: 0, gpu: undefined });
        return device?.fellBack(message.fallback);
      }
      [running, info] = [true, message.ready];
      device?.placed(info.gpu);
      ready.resolve({
        info,
        submit: (id, request) => child.send({ submit: id, request }),
        cancel: (id) => child.send({ cancel: id }),
        close() {
          running = false;
          return child[Symbol.asyncDispose]();
        },
      });
    });
    child.ended.then((cause) => {
      if (running) listener.crash(failure?.message ?? cause);
      ready.reject(failure ?? new Error(`Cannot load ${model}: ${cause}`));
    });
    child.send({ load: spec });
    return ready.promise;
  };
}
