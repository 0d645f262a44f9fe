// The program that tokenizes a model's long prompts, for long_prompts.ts.
import { setPriority } from "node:os";
import process from "node:process";
import { answerRequests } from "../../base/channel.ts";
import { promptEncoder } from "../../generate/prompt_encoder.ts";
import { FORMATS } from "../../runtimes/registry.ts";
import type { TokenizerRequest } from "./long_prompts.ts";

// An engine's threads wait for each other, so one that loses its core stalls the step.
try {
  setPriority(5);
} catch { /* It is lower already. */ }
// A terminal or a service manager signals the whole group, and the server needs time to drain.
for (const signal of ["SIGINT", "SIGTERM"] as const) process.on(signal, () => {});

let encode: ReturnType<typeof promptEncoder> | undefined;
await answerRequests<TokenizerRequest>(async ({ runtime, path, prompt }) => {
  encode ??= promptEncoder(await FORMATS[runtime].loadTokenizer(path));
  return encode(prompt);
});
