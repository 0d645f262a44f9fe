// A program: holds one build of the kernels against plain C, and times it. It has its own process,
// since a path that is wrong for this CPU may crash.
import { answerRequests } from "../../base/channel.ts";
import { seededRandom } from "../../base/random.ts";
import { ggmlType } from "../gguf/types.ts";
import type { PathSpeed, TrialRequest } from "./choice.ts";
import { product } from "./operations.ts";
import { type Library, openLibrary } from "./paths.ts";
import { filledMatrix, randomFloats, randomWeights } from "./random_weights.ts";
import { firstDifference } from "./trial_cases.ts";
import { Workspace } from "./workspace.ts";

/** The first stays unless another is clearly faster. */
const RUN_TOKENS = [64, 32, 128];
const CLEAR_GAIN = 1.03;
const TIMED = { rows: 512, columns: 2048, tokens: 128, repeats: 12, limitMs: 1000 };

/** The libraries take turns, and the least of many short times is little touched by other work. */
function race(libraries: Library[]): PathSpeed[] {
  const { rows, columns, tokens, repeats, limitMs } = TIMED;
  const [type, random] = [ggmlType("Q4_K"), seededRandom(2)];
  const stored = randomWeights(type, rows * columns, random);
  const [input, output] = [randomFloats(tokens * columns, random), new Float32Array(tokens * rows)];
  using stack = new DisposableStack();
  const entries = libraries.map((library) => {
    const workspace = stack.use(new Workspace(library, 1));
    const multiply = product(workspace, [filledMatrix(workspace, type, stored, columns)]);
    return { library, multiply, leastMs: RUN_TOKENS.map(() => Infinity) };
  });
  const endMs = performance.now() + limitMs;
  for (let repeat = 0; repeat < repeats && performance.now() < endMs; repeat++) {
    for (const [index, runTokens] of RUN_TOKENS.entries()) {
      for (const { library, multiply, leastMs } of entries) {
        library.set_run_tokens(runTokens);
        const startMs = performance.now();
        multiply(input, output, tokens);
        leastMs[index] = Math.min(leastMs[index], performance.now() - startMs);
      }
    }
  }
  return entries.map(({ leastMs }) => {
    const best = leastMs.reduce((best, ms, at) => CLEAR_GAIN * ms < leastMs[best] ? at : best, 0);
    const gops = Math.round(2 * rows * columns * tokens / leastMs[best] / 1e6);
    return { gops, run_tokens: RUN_TOKENS[best] };
  });
}

// deno-lint-ignore require-await
await answerRequests(async (request: TrialRequest) => {
  if ("race" in request) return race(request.race.map(openLibrary));
  const [tried, reference] = [request.check, request.reference].map(openLibrary);
  return firstDifference(tried, reference, request.isSample);
});
