import { InputError } from "../base/errors.ts";
import { causeOfEnd, ownProgram } from "../host/subprocess.ts";
import type { Launch, ModelHost } from "./host.ts";
import { encodeMessage, type FromEngine, type HostSpec, readMessages } from "./messages.ts";
import type { ToEngine } from "./messages.ts";

const KEPT_STDERR_CHARACTERS = 4000;
const EXIT_WAIT_MS = 2000;

/** Runs a variant in a process of its own. */
export function inOwnProcess(spec: HostSpec): Launch {
  return (listener) => {
    const child = ownProgram(import.meta.resolve("./engine_process.ts")).spawn();
    const input = child.stdin.getWriter();
    // A write fails only if the process has ended, which is reported below.
    const send = (message: ToEngine) => void input.write(encodeMessage(message)).catch(() => {});
    const ready = Promise.withResolvers<ModelHost>();
    let state: "loading" | "running" | "closed" = "loading";
    let failure: Error | undefined;

    const close = async () => {
      state = "closed";
      input.close().catch(() => {});
      const timer = setTimeout(() => child.kill("SIGKILL"), EXIT_WAIT_MS);
      await child.status;
      clearTimeout(timer);
      await ended;
    };
    const reading = readMessages<FromEngine>(child.stdout, (message) => {
      if ("report" in message) return listener.report(message.report, message.cpuMs);
      if ("failed" in message) {
        failure = new (message.badInput ? InputError : Error)(message.failed);
        return;
      }
      state = "running";
      ready.resolve({
        info: message.ready,
        submit: (id, request) => send({ submit: id, request }),
        cancel: (id) => send({ cancel: id }),
        close,
      });
    });
    const ended = Promise.all([child.status, tail(child.stderr), reading]).then(
      ([status, stderr]) => {
        input.close().catch(() => {});
        const cause = failure?.message ?? causeOfEnd(status, stderr);
        if (state === "running") listener.crash(cause);
        ready.reject(failure ?? new Error(`Cannot load ${spec.variant.model}: ${cause}`));
      },
    );
    send({ load: spec });
    return ready.promise;
  };
}

async function tail(stream: ReadableStream<BufferSource>): Promise<string> {
  let text = "";
  for await (const chunk of stream.pipeThrough(new TextDecoderStream())) {
    text = (text + chunk).slice(-KEPT_STDERR_CHARACTERS);
  }
  return text;
}
