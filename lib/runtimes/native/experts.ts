// Sends each token to the experts that its router scores best.
import { PASS_TOKENS } from "./abi.ts";
import type { Operation } from "./operations.ts";

interface Mixture {
  route: Operation;
  experts: Operation[];
  used: number;
  width: number;
  /** Whether to add to what the output holds. */
  adds: boolean;
}

export function mixtureOfExperts({ route, experts, used, width, adds }: Mixture): Operation {
  const scores = new Float32Array(PASS_TOKENS * experts.length);
  const gathered = new Float32Array(PASS_TOKENS * width);
  return (input, output, tokens) => {
    route(input, scores, tokens);
    const routed = experts.map((): { token: number; weight: number }[] => []);
    for (let token = 0; token < tokens; token++) {
      const own = scores.subarray(token * experts.length, (token + 1) * experts.length);
      const best = [...own.keys()].sort((a, b) => own[b] - own[a]).slice(0, used);
      const odds = best.map((expert) => Math.exp(own[expert] - own[best[0]]));
      const total = odds.reduce((sum, each) => sum + each);
      best.forEach((expert, rank) => routed[expert].push({ token, weight: odds[rank] / total }));
    }
    if (!adds) output.fill(0, 0, tokens * width);
    // A token's terms are added in the order of the experts, whatever else is in the batch.
    routed.forEach((routes, expert) => {
      if (!routes.length) return;
      routes.forEach(({ token }, row) =>
        gathered.set(input.subarray(token * width, (token + 1) * width), row * width)
      );
      experts[expert](gathered, gathered, routes.length);
      routes.forEach(({ token, weight }, row) => {
        for (let i = 0; i < width; i++) {
          output[token * width + i] += weight * gathered[row * width + i];
        }
      });
    });
  };
}
