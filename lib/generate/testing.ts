import type { LoadedModel } from "../runtimes/engine.ts";
import { Generator, type GeneratorOptions } from "./generator.ts";
import type { CountName, GenerationRequest, Prompt, TokenLogprob } from "./protocol.ts";

export interface Output {
  text: string;
  logprobs: TokenLogprob[];
  tokens: number;
  confidence?: number;
}

/** A generator whose requests are promises, greedy unless told otherwise. Take it with `await using`. */
export function harness(
  model: LoadedModel,
  options: Omit<GeneratorOptions, "report" | "crash">,
) {
  const counts: Partial<Record<CountName, number>> = {};
  const open: (PromiseWithResolvers<Output> & { output: Output })[] = [];
  const generator = new Generator(model, {
    // Tests must not depend on the real clock. On this one, every step takes the same time.
    now: () => 0,
    ...options,
    crash: (error) => open.forEach(({ reject }) => reject(error)),
    report(report) {
      for (const [name, amount] of Object.entries(report.counts) as [CountName, number][]) {
        counts[name] = (counts[name] ?? 0) + amount;
      }
      for (const [id, event] of report.events) {
        const { output, resolve, reject } = open[id];
        if (event.type === "failed") reject(new Error(event.message));
        if (event.type !== "delta") continue;
        output.text += event.text;
        output.logprobs.push(...event.logprobs ?? []);
        if (event.finish) {
          const { tokens, confidence } = event.finish;
          resolve({ ...output, tokens, ...confidence !== undefined && { confidence } });
        }
      }
    },
  });
  const complete = (prompt: Prompt, more: Partial<GenerationRequest> = {}) => {
    const entry = {
      ...Promise.withResolvers<Output>(),
      output: { text: "", logprobs: [], tokens: 0 },
    };
    const request = { prompts: [prompt], sampling: { temperature: 0 }, stream: true, ...more };
    generator.submit(open.push(entry) - 1, request);
    return entry.promise;
  };
  return {
    complete,
    ask: async (...args: Parameters<typeof complete>) => (await complete(...args)).text,
    counts,
    rest: (freesAll: boolean) => generator.rest(freesAll),
    [Symbol.asyncDispose]: () => generator.close(),
  };
}
