// What the programs of embedders and trained encoders share. Each ends when its input does.
import process from "node:process";
import { readLines, sendToParent, sentError } from "../../base/channel.ts";
import type { HostInfo, HostReport } from "./host.ts";
import type { FromEngine, ToEngine } from "./messages.ts";

interface Queue<Request> {
  submit(id: number, request: Request): void;
  cancel(id: number): void;
}

interface QueueListener {
  report(report: HostReport): void;
  crash(error: unknown): never;
}

const send = sendToParent<FromEngine>;

const LISTENER: QueueListener = {
  report: (report) => send({ report, cpuMs: 0 }),
  crash(error) {
    send(sentError(error));
    Deno.exit(1);
  },
};

export async function runQueue<Spec, Request>(
  load: (
    spec: Spec,
    listener: QueueListener,
  ) => Promise<{ queue: Queue<Request> } & Pick<HostInfo, "contextTokens" | "hasChatTemplate">>,
): Promise<never> {
  // A terminal or a service manager signals the whole group, and the server needs time to drain.
  for (const signal of ["SIGINT", "SIGTERM"] as const) process.on(signal, () => {});
  let queue: Queue<Request>;
  await readLines(Deno.stdin.readable, (json) => {
    const message: ToEngine = JSON.parse(json);
    if ("submit" in message) queue.submit(message.submit, message.request as Request);
    else if ("cancel" in message) queue.cancel(message.cancel);
    else if ("load" in message) {
      load(message.load as Spec, LISTENER).then(({ queue: loaded, ...info }) => {
        queue = loaded;
        send({ ready: { ...info, gpuShare: 0, pid: Deno.pid } });
      }, LISTENER.crash);
    }
  });
  Deno.exit(0);
}
