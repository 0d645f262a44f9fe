// The program that runs one trained encoder. It ends when its input does.
import process from "node:process";
import { readLines, sendToParent, sentError } from "../../base/channel.ts";
import type { GenerationRequest } from "../../generate/protocol.ts";
import { MAX_MESSAGE_TOKENS } from "../../task/reading.ts";
import { openTrainedEncoder } from "../../variant/encoder_answers.ts";
import type { FromEngine, HostSpec, ToEngine } from "./messages.ts";
import { TaskQueue } from "./task_queue.ts";

const send = sendToParent<FromEngine>;
let queue: TaskQueue;

function fail(error: unknown): never {
  send(sentError(error));
  Deno.exit(1);
}

async function load({ variant, settings }: HostSpec): Promise<void> {
  const encoder = await openTrainedEncoder(variant, settings);
  // The first pass allocates, which no request should pay for.
  await encoder.answer([[{ role: "user", content: "Warm up, 1 2 3" }]]);
  queue = new TaskQueue(encoder, { report: (report) => send({ report, cpuMs: 0 }), crash: fail });
  send({
    ready: { contextTokens: MAX_MESSAGE_TOKENS, gpuShare: 0, hasChatTemplate: true, pid: Deno.pid },
  });
}

// A terminal or a service manager signals the whole group, and the server needs time to drain.
for (const signal of ["SIGINT", "SIGTERM"] as const) process.on(signal, () => {});

await readLines(Deno.stdin.readable, (json) => {
  const message: ToEngine = JSON.parse(json);
  if ("submit" in message) queue.submit(message.submit, message.request as GenerationRequest);
  else if ("cancel" in message) queue.cancel(message.cancel);
  else if ("load" in message) load(message.load as HostSpec).catch(fail);
});
Deno.exit(0);
