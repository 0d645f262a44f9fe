import { warn } from "../lib/base/progress.ts";
import { LOAD, load } from "../lib/jobs/load.ts";
import { TARGET_HELP } from "../lib/optimize/target.ts";
import { command, print, table } from "./cli.ts";
import { addFlags, givenOptions } from "./flags.ts";
import { reportMisses } from "./gate.ts";

const base = command(
  "load",
  "replay your requests against a model or a server, and time them",
  "load http://localhost:8000 --requests tickets.jsonl --users 8 --max-p95-ms 2000",
).argument("<target>", `${TARGET_HELP}; or a URL with OpenAI's API`);

export default addFlags(base, LOAD.shape).action(async (target: string, flags, self) => {
  const result = await load(target, givenOptions(self, LOAD.shape));
  print(flags, result, asText);
  result.warnings.forEach(warn);
  for (const { cause, requests } of result.error_causes.slice(0, 5)) {
    warn(`${requests} failed: ${cause}`);
  }
  if (result.errors === result.requests) Deno.exitCode = 1;
  reportMisses(result.misses);
});

function asText(replay: Awaited<ReturnType<typeof load>>): string {
  const line = (
    name: string,
    prefix: "" | "first_token_",
  ) => [
    name,
    ...(["p50", "p95", "p99"] as const).map((at) => `${replay[`${prefix}${at}_ms`] ?? "-"}`),
  ];
  return [
    ...replay.tried ? [`The most users within the limits: ${replay.most_users}`] : [],
    table([
      ["ms", "p50", "p95", "p99"],
      line("First token", "first_token_"),
      line("Whole request", ""),
    ]),
    `${replay.requests} requests in ${replay.seconds} s, of which ${replay.errors} failed: ` +
    `${replay.requests_per_s} requests/s and ${replay.output_tokens_per_s} tokens/s`,
    `Chart: ${replay.report}`,
  ].join("\n");
}
