// The program that runs one trained encoder.
import { MAX_MESSAGE_TOKENS } from "../../task/reading.ts";
import { openTrainedEncoder } from "../../variant/encoder_answers.ts";
import type { HostSpec } from "./messages.ts";
import { runQueue } from "./queue_program.ts";
import { TaskQueue } from "./task_queue.ts";

await runQueue(async ({ variant, settings }: HostSpec, listener) => {
  const encoder = await openTrainedEncoder(variant, settings);
  // The first pass allocates, which no request should pay for.
  await encoder.answer([[{ role: "user", content: "Warm up, 1 2 3" }]]);
  const queue = new TaskQueue(encoder, listener);
  return { queue, contextTokens: MAX_MESSAGE_TOKENS, hasChatTemplate: true };
});
