import { Channel, receivedError } from "../base/channel.ts";
import type { Launch, ModelHost } from "./host.ts";
import type { EmbedderSpec, FromEngine, HostSpec, ToEngine } from "./messages.ts";

/** Runs a model in a process of its own. */
export function inOwnProcess(spec: HostSpec | EmbedderSpec): Launch {
  const [{ model }, program] = "variant" in spec
    ? [spec.variant, import.meta.resolve("./engine_process.ts")]
    : [spec.target, import.meta.resolve("./embedder_process.ts")];
  return (listener) => {
    const ready = Promise.withResolvers<ModelHost>();
    let running = false;
    let failure: Error | undefined;
    const child: Channel<ToEngine, FromEngine> = new Channel(program, (message) => {
      if ("report" in message) return listener.report(message.report, message.cpuMs);
      if ("failed" in message) return failure = receivedError(message);
      running = true;
      ready.resolve({
        info: message.ready,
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
