// The page of `lathe load`.
import type { Replay } from "../measure/replay.ts";
import { list } from "./markup.ts";
import type { Page } from "./page.ts";
import { scatter } from "./plots.ts";
import { Table } from "./table.ts";

/** Enough for a smooth line. */
const MOST_POINTS = 200;

/** @param tried All the replays of a search for the most users, or `shown` alone. */
export function loadPage(served: string, shown: Replay, tried: readonly Replay[]): Page {
  const shares = (series: string, key: keyof Replay["timings"][number]) => {
    const times = shown.timings.map((each) => each[key]).sort((a, b) => a - b);
    const step = Math.ceil(times.length / MOST_POINTS);
    return times.map((x, index) => ({ x, y: 100 * (index + 1) / times.length, series }))
      .filter((_, index) => (times.length - 1 - index) % step === 0);
  };
  const byUsers = scatter(
    "What more users do",
    { x: "Users", y: "p95, milliseconds", lines: true },
    tried.flatMap(({ users, p95_ms, first_token_p95_ms }) => [
      { x: users!, y: p95_ms ?? NaN, series: "whole request" },
      { x: users!, y: first_token_p95_ms ?? NaN, series: "first token" },
    ]),
  );
  const causes = shown.error_causes.map(({ cause, requests }) => `${requests} failed: ${cause}`);
  return {
    title: `${served} under load`,
    sections: [{
      blocks: [
        list([...causes, ...shown.warnings], "warning"),
        scatter(
          shown.users ? `Users: ${shown.users}` : `Requests a second: ${shown.rate}`,
          { x: "Milliseconds", y: "Requests that took no longer (%)", lines: true },
          [...shares("whole request", "total_ms"), ...shares("first token", "first_token_ms")],
        ),
        ...tried.length > 1 ? [byUsers] : [],
        new Table(
          "Replays",
          tried.map((each) => ({
            "Users": each.users,
            "Requests": each.requests,
            "Errors": each.errors,
            "Requests/s": each.requests_per_s,
            "Tokens/s": each.output_tokens_per_s,
            "p50 (ms)": each.p50_ms,
            "p95 (ms)": each.p95_ms,
            "p99 (ms)": each.p99_ms,
            "First token, p95 (ms)": each.first_token_p95_ms,
          })),
        ),
      ],
    }],
  };
}
