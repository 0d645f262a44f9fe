import { counted, formatBytes, formatPercent } from "../lib/base/units.ts";
import type { Plan } from "../lib/optimize/plan.ts";
import type { HostPlan } from "../lib/planner/host_schemas.ts";
import type { Imported } from "../lib/planner/imports.ts";
import { type GpuPrediction, type GpuResult, type Recommendation } from "../lib/planner/schemas.ts";
import { recordTable, table } from "./cli.ts";

function whole(value: number): string {
  return Math.round(value).toLocaleString("en-US");
}

export function dollars(value: number | null): string {
  return value === null ? "-" : value >= 0.1 ? value.toFixed(2) : value.toPrecision(2);
}

function range([low, high]: number[]): string {
  return `${whole(low)} to ${whole(high)}`;
}

export function planText(plan: Plan): string {
  return [...plan.host ? [hostText(plan.host)] : [], recommendationText(plan)].join("\n\n");
}

const BASES = {
  measured: "measured on this host",
  scaled: "predicted, from its timings here at other lengths or batches",
  predicted: "predicted, since it has not been timed here",
};

function hostText(plan: HostPlan): string {
  const { variant, each_host: each, hosts_needed_interval: ends, measure_commands } = plan;
  if (!variant || !plan.basis) return plan.verdict;
  const ms = (value: number) => `${value < 10 ? value.toPrecision(2) : whole(value)} ms`;
  const form = `${variant.method} ${variant.precision}`;
  const spread = ends && ends[0] !== ends[1]
    ? ` (${ends[0] ? whole(ends[0]) : "none would do"} at best; ${
      ends[1] ? whole(ends[1]) : "none would do"
    } at worst)`
    : "";
  const rows = [
    ["Host", `${plan.cpu}, ${formatBytes(plan.usable_memory_bytes)}`],
    [
      "Model",
      `${variant.model}, ${form}, on ${variant.engine} with ${counted(variant.threads, "thread")}`,
    ],
    ["Times", BASES[plan.basis]],
    ...each
      ? [
        ["Hosts", `${whole(plan.hosts_needed!)}${spread}`],
        [
          "Each",
          `${counted(each.slots, "slot")}, ${formatPercent(each.load, 0)} load, ${
            formatBytes(each.memory_bytes)
          }`,
        ],
        [
          "Waits",
          `${ms(each.first_token_p95_ms)} to the first token, ${ms(each.token_p95_ms)} a token, ` +
          `${ms(each.answer_p95_ms)} in all (simulated p95)`,
        ],
        [
          "Cost",
          plan.cost_per_month
            ? `$${whole(plan.cost_per_month)} a month, and $${
              dollars(plan.cost_per_million_tokens_at_load)
            } a million tokens`
            : "give --price-per-host-hr",
        ],
      ]
      : [],
    ...measure_commands.map((command, index) => [index ? "" : "To measure", command]),
  ];
  return `${plan.verdict}\n\n${table(rows, 2)}`;
}

function recommendationText(result: Recommendation): string {
  const { frontier, dominated, filtered, workload, top_recommendation: top, infeasibility } =
    result;
  const notes = [
    ...new Set([...frontier, ...dominated].flatMap((gpu) => gpu.caveats.map((c) => c.message))),
  ];
  const rows = [...frontier, ...dominated].map((gpu) => ({
    "  GPU": `${frontier.includes(gpu) ? "*" : " "} ${gpu.gpu_id}`,
    as: gpu.precision,
    // Of all the cards of a copy, as the rent is.
    "tokens/s": whole(gpu.gpu_count * gpu.throughput),
    range: range(gpu.throughput_interval.map((end) => gpu.gpu_count * end)),
    "on MLPerf's prompts": whole(gpu.gpu_count * gpu.pred_throughput_tok_per_sec),
    ...workload.requests_per_s
      ? {
        "cards a copy": gpu.gpu_count,
        cards: whole(gpu.gpus_needed!),
        load: formatPercent(gpu.gpu_load!, 0),
        "$/month": gpu.cost_per_month === null ? "-" : whole(gpu.cost_per_month),
        "$/M tokens": dollars(gpu.cost_per_million_tokens_at_load),
      }
      : {
        "$/hour": dollars(gpu.price_per_copy_hr),
        "$/M tokens": dollars(gpu.cost_per_million_tokens),
      },
    W: gpu.watts ? whole(gpu.gpu_count * gpu.watts) : "-",
    memory: `${Math.round(gpu.vram_utilization * 100)}%`,
    notes: gpu.caveats.map(({ message }) => notes.indexOf(message) + 1).sort().join(","),
  }));
  const rejected = filtered.map((gpu) => [`  ${gpu.gpu_id}`, gpu.reject_reason]);
  const sections = top
    ? [
      `Best GPU for ${workload.model_name} by ${workload.ranking_objective}: ${describePick(top)}`,
      recordTable(rows, 2),
      [
        "* No other GPU is as good on throughput, price and power together",
        ...notes.map((note, index) => `${index + 1} ${note}`),
      ].join("\n"),
    ]
    : [
      [infeasibility!.message, ...infeasibility!.relaxable.map((line) => `  ${asFlags(line)}`)]
        .join("\n"),
    ];
  if (rejected.length) sections.push(`Ruled out:\n${table(rejected, 2)}`);
  return sections.join("\n\n");
}

function describePick(top: GpuResult): string {
  const cards = top.gpus_needed ?? top.gpu_count;
  const cost = top.cost_per_month
    ? ` and $${whole(top.cost_per_month)} a month`
    : top.cost_per_million_tokens
    ? ` and $${dollars(top.cost_per_million_tokens)} a million tokens`
    : "";
  const pace = top.gpu_load
    ? `${formatPercent(top.gpu_load, 0)} load`
    : `${whole(top.throughput)} tokens/s a GPU`;
  return `${cards > 1 ? `${whole(cards)} × ` : ""}${top.gpu_name}, at a predicted ${pace}${cost}`;
}

/** Names request fields as the user would type them here. */
function asFlags(advice: string): string {
  return advice.replace(/(?<=Set |and )\w+(?= to )/g, (field) => `--${field.replaceAll("_", "-")}`);
}

export function predictionText(p: GpuPrediction): string {
  const cards = p.vram_fits ? "" : `; ${p.min_gpus} cards would hold it`;
  return [
    `${p.model_name} on ${p.gpu_id} in ${p.precision} (${p.scenario}, ${p.framework})`,
    table([
      [
        "Predicted",
        `${whole(p.pred_throughput_tok_per_sec)} tokens/s a GPU (90%: ${
          range(p.throughput_interval_tok_per_sec)
        })`,
      ],
      ...p.measured
        ? [[
          "Measured",
          `${
            whole(p.measured.throughput_tok_per_sec)
          } in MLPerf ${p.measured.round} with ${p.measured.framework}`,
        ]]
        : [],
      ["Roofline", whole(p.roofline_tput_tok_per_sec)],
      ["Batch ceiling", whole(p.batch_ceiling_tok_per_sec)],
      [
        "Memory",
        `${p.memory_total_gb.toFixed(1)} GB: ${p.memory_fit_verdict.replaceAll("_", " ")}${cards}`,
      ],
    ], 2),
    ...p.caveats.map(({ message }) => `Note: ${message}`),
  ].join("\n");
}

export function importText(
  { rounds, results_added, gpus_added, prices_added, skipped }: Imported,
): string {
  if (!rounds.length) return `GPUs imported: ${gpus_added}. Prices imported: ${prices_added}.`;
  const rows = Object.entries(skipped).map(([reason, count]) =>
    `  ${`${count}`.padStart(4)}  ${reason}`
  );
  return [
    `Results added from ${rounds.join(", ")}: ${results_added}`,
    ...rows.length ? ["Left out:"] : [],
    ...rows,
  ].join("\n");
}
