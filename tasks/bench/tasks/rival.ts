// A general model on llama-server, with a task's prompt in the cache of every slot.
import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { InputError } from "../../../lib/base/errors.ts";
import { digest } from "../../../lib/base/files.ts";
import { homePath } from "../../../lib/base/paths.ts";
import { indices } from "../../../lib/math/matrix.ts";
import { llamaTool, startLlamaServer } from "../shared/llama_tools.ts";
import { post } from "../shared/serving_client.ts";
import { type Prompt, prompted } from "./data.ts";

export const CLIENTS = 8;
export const OUTPUT_TOKENS = 128;
const CONTEXT_TOKENS = 1280;

/** Its slots share no cache. So one reads the prompt, once, and all load what that one saved. */
export async function startRival(path: string, prompt: Prompt, threads: number) {
  const program = llamaTool("llama-server");
  if (!program) throw new InputError("Name the folder of llama-server in LLAMA_CPP_BIN");
  const folder = homePath("bench", "slots");
  await mkdir(folder, { recursive: true });
  await using stack = new AsyncDisposableStack();
  const { url } = stack.use(
    await startLlamaServer(
      path,
      { threads, flash_attention: true },
      { slots: CLIENTS, contextTokens: CONTEXT_TOKENS },
      [program, "--slot-save-path", folder],
    ),
  );
  const call = async (route: string, body: object) => {
    const response = await post(url + route, body);
    if (!response.ok) throw new Error(`llama-server refused ${route}: ${await response.text()}`);
    return await response.json();
  };
  const read = (id_slot: number) => {
    const { messages } = prompted(prompt.shown[0], prompt);
    return call("/v1/chat/completions", {
      messages: messages.with(-1, { role: "user", content: "" }),
      max_tokens: 1,
      id_slot,
    });
  };
  const filename = `${digest(path, program, prompt)}.bin`;
  if (!existsSync(join(folder, filename))) {
    await read(0);
    await call("/slots/0?action=save", { filename });
  }
  for (const slot of indices(0, CLIENTS)) await call(`/slots/${slot}?action=restore`, { filename });
  const { timings } = await read(CLIENTS - 1);
  if (!(timings.cache_n > timings.prompt_n)) throw new Error("llama-server's cache is not warm");
  const running = stack.move();
  return { url, [Symbol.asyncDispose]: () => running.disposeAsync() };
}
