// Tokenizes long prompts in a process of their own, which holds up no step and can be killed.
import { RequestChannel } from "../../base/channel.ts";
import { InputError } from "../../base/errors.ts";
import type { EncodeAside } from "../../generate/admission.ts";
import type { Chat, ChatPrompt } from "../../chat/chat.ts";
import type { Variant } from "../../variant/variant.ts";
import { IDLE_MS } from "../idle.ts";

export interface TokenizerRequest extends Pick<Variant, "runtime" | "path"> {
  prompt: string | Chat;
}

/** Prompts take turns. */
export function longPromptEncoder({ runtime, path }: Variant): EncodeAside {
  const program = import.meta.resolve("./tokenizer_process.ts");
  let child: RequestChannel<TokenizerRequest, ChatPrompt> | undefined;
  let idleTimer: ReturnType<typeof setTimeout> | undefined;
  let lastInLine: Promise<unknown> = Promise.resolve();
  const stop = () => {
    child?.kill();
    child = undefined;
  };
  return (prompt, signal) => {
    const encoded = lastInLine.then(async () => {
      signal?.throwIfAborted();
      clearTimeout(idleTimer);
      child ??= new RequestChannel(program, "Cannot tokenize the prompt");
      try {
        return await child.ask({ runtime, path, prompt }, signal);
      } catch (error) {
        if (!(error instanceof InputError)) stop();
        throw error;
      } finally {
        if (signal?.aborted) stop();
        // The process has its own copy of the vocabulary, so it ends when it is not needed.
        idleTimer = setTimeout(stop, IDLE_MS.pause);
      }
    });
    lastInLine = encoded.catch(() => {});
    return encoded;
  };
}
