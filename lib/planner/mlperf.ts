// Reads MLPerf Inference's summary_results.json.
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { readJson } from "../base/files.ts";
import {
  type Catalog,
  type Framework,
  gpuNames,
  type GpuSpec,
  hasSpecs,
  type MlperfResult,
  RESULT,
} from "./catalog.ts";
import { findNamed } from "./names.ts";
import { defaultPrecision, rooflineTokensPerS } from "./roofline.ts";

export const MAX_SUMMARY_BYTES = 64 * 2 ** 20;

const text = z.string().nullish().transform((value) => value ?? "");
const count = z.coerce.number().catch(0);

const SUBMISSION = z.object({
  Submitter: z.string(),
  Category: z.string(),
  Suite: z.string(),
  Model: z.string(),
  Scenario: z.string(),
  version: RESULT.shape.round,
  Platform: text,
  System: text,
  Accelerator: text,
  Software: text,
  Notes: text,
  weight_data_types: text,
  Nodes: count,
  "a#": count,
  "Total Accelerators": count,
  errors: count,
  Performance_Result: count,
  Performance_Units: text,
});
type Submission = z.infer<typeof SUBMISSION>;

interface Summary {
  results: MlperfResult[];
  /** How many rows were left out, by reason. */
  skipped: Record<string, number>;
}

/** Reads MLCommons' summary_results.json, keeping the rows that compare like with like. */
export async function readSummary(path: string, catalog: Catalog): Promise<Summary> {
  const json = await readJson(path, MAX_SUMMARY_BYTES);
  const rows = Array.isArray(json) ? json.map((row) => SUBMISSION.safeParse(row)) : [];
  if (!rows.some((row) => row.success)) {
    const fault = rows[0]?.error?.issues[0];
    throw new InputError(
      `${path} is not MLPerf's summary_results.json: ` +
        (fault
          ? `row 1, ${fault.path.join(".")}: ${fault.message}`
          : "it holds no list of results"),
    );
  }
  const results = new Map<string, MlperfResult>();
  const skipped = new Map<string, number>();
  for (const { data, error } of rows) {
    let outcome = error
      ? `no valid ${error.issues[0].path.join(".") || "row"}`
      : resultOf(data, catalog);
    if (typeof outcome !== "string" && results.has(resultKey(outcome))) {
      outcome = "a copy of another accuracy tier";
    }
    if (typeof outcome === "string") skipped.set(outcome, (skipped.get(outcome) ?? 0) + 1);
    else results.set(resultKey(outcome), outcome);
  }
  return { results: [...results.values()], skipped: Object.fromEntries(skipped) };
}

/** Equal for one run that was filed twice. */
export function resultKey(result: MlperfResult): string {
  const { round, submitter, platform, model, scenario, tokens_per_s_per_gpu } = result;
  return [round, submitter, platform, model, scenario, tokens_per_s_per_gpu.toPrecision(5)].join();
}

/** A result, or the reason why the row is none. */
function resultOf(row: Submission, catalog: Catalog): MlperfResult | string {
  const benchmark = row.Model.replace(/-99(\.9)?$/, "");
  // v5.0 files the Interactive scenario as a benchmark of its own.
  const name = benchmark.replace(/-interactive$/, "");
  const model = findNamed(catalog.models, ({ name }) => [name], name);
  const scenario =
    RESULT.shape.scenario.safeParse(name === benchmark ? row.Scenario : "Interactive").data;
  if (!model) return "not one of the planner's language models";
  if (!row.Suite.includes("datacenter") || !scenario) return "not a datacenter scenario";
  if (row.Category !== "closed") return "open division, where the model may be changed";
  if (row.errors || !(row.Performance_Result > 0)) return "a run with errors";
  if (!/^tokens\/s$/i.test(row.Performance_Units)) return "not in tokens/s";
  if (/,| and /.test(row.Accelerator)) return "mixed GPUs";
  const description = [row.Accelerator, row.System, row.Platform, row.Notes].join(" ");
  if (/maxq|power[ _]cap|\(reduced\)|-CTS\b/i.test(description)) return "a changed power limit";
  // Nodes times GPUs a node overstates clusters whose last node is partly filled.
  const [, accelerator, stated] = /^(?:Virtualized )?(.*?)\s*(?:\(x(\d+)\))?$/s.exec(
    row.Accelerator,
  )!;
  const gpus = Number(stated) || row["Total Accelerators"] || row.Nodes * row["a#"];
  if (!accelerator || !Number.isInteger(gpus) || gpus < 1) return "no GPU";
  const bare = accelerator.replace(/[ -](HBM\d\w?|NPS\d.*)$/i, "");
  const gpu = findNamed(catalog.gpus, gpuNames, accelerator) ??
    findNamed(catalog.gpus, gpuNames, bare);
  if (!gpu || !hasSpecs(gpu)) {
    return `no specifications for ${JSON.stringify(accelerator)}: import a GPU table first`;
  }
  // The submitted precision is often wrong, but Mixtral does stay in fp8 on some fp4 hardware.
  const keptFp8 = model.name === "mixtral-8x7b" && row.weight_data_types === "fp8" &&
    gpu.fp8_tflops;
  const precision = keptFp8 ? "fp8" : defaultPrecision(gpu);
  const tokensPerS = Number((row.Performance_Result / gpus).toPrecision(6));
  if (tokensPerS > rooflineTokensPerS({ gpu, model, precision })) return "faster than the roofline";
  return {
    round: row.version,
    submitter: row.Submitter,
    platform: row.Platform,
    gpu_id: gpu.gpu_id,
    gpu_count: gpus,
    model: model.name,
    scenario,
    framework: frameworkOf(row.Software, gpu),
    precision,
    tokens_per_s_per_gpu: tokensPerS,
  };
}

function frameworkOf(software: string, gpu: GpuSpec): Framework {
  if (/tensorrt|trt-?llm/i.test(software)) return "tensorrt";
  if (/vllm/i.test(software)) return "vllm";
  return gpu.vendor === "amd" ? "rocm_other" : "other";
}
