import type { Chart } from "../report/chart.ts";
import { bars } from "../report/plots.ts";
import { percent, Table } from "../report/table.ts";
import { shortName } from "../report/variants.ts";
import type { ServingResult, SoakResult } from "./benchmarks.ts";

export function servedName(row: { model: string; runtime: string; precision: string }): string {
  return `${shortName(row.model)} ${row.runtime} ${row.precision}`;
}

export function preemptionChart({ rows }: ServingResult): Chart {
  return bars(
    "An interactive request's first token",
    "Milliseconds",
    rows.flatMap((row) =>
      row.preemption.flatMap(({ prompt_tokens, idle_first_token_ms, busy_first_token_ms }) => {
        const label = `${servedName(row)}, prompt of ${prompt_tokens}`;
        return [
          { label, series: "idle server", value: idle_first_token_ms },
          { label, series: "all slots on batch work", value: busy_first_token_ms },
        ];
      })
    ),
  );
}

/** @param limitMs Adds a column that says whether the busy first token is within it. */
export function preemptionTable({ rows }: ServingResult, limitMs?: number): Table {
  return new Table(
    "Preemption",
    rows.flatMap((row) =>
      row.preemption.map((each) => ({
        "Served": servedName(row),
        "Prompt tokens": each.prompt_tokens,
        "Idle (ms)": each.idle_first_token_ms,
        "Busy (ms)": each.busy_first_token_ms,
        "Busy, p95 (ms)": each.busy_first_token_p95_ms,
        "Busy over idle": each.ratio,
        "Within the limit": limitMs === undefined ? null : each.busy_first_token_p95_ms <= limitMs,
      }))
    ),
  );
}

export function overheadTable({ rows }: ServingResult): Table {
  return new Table(
    "Raw and JSON output",
    rows.map(({ overhead, start_s, ...row }) => ({
      "Served": servedName(row),
      "Forward pass (ms a token)": overhead.step_ms,
      "Sampling, text and HTTP (ms a token)": overhead.outside_step_ms_per_token,
      "A JSON Schema adds (ms a token)": overhead.schema_adds_ms_per_token,
      "Start (s)": start_s,
    })),
  );
}

export function speculationChart({ rows }: ServingResult): Chart {
  return bars(
    "Guessing ahead from the prompt",
    "Times the plain speed",
    rows.flatMap((row) =>
      row.speculation.map(({ workload, speedup }) => (
        { label: servedName(row), series: workload, value: speedup }
      ))
    ),
  );
}

export function soakTable({ rows }: SoakResult): Table {
  return new Table(
    "Soak",
    rows.map((row) => ({
      "Served": servedName(row),
      "Seconds": row.seconds,
      "Completed": row.completed,
      "Aborted": row.aborted,
      "Lost": row.lost,
      "Server errors": row.server_errors,
      "Preemptions": row.preemptions,
      "/health, p99 (ms)": row.health.p99_ms,
      "Memory growth (%)": percent(row.memory_growth),
    })),
  );
}
