import { InputError } from "../base/errors.ts";
import { readTable } from "../base/table.ts";
import { gpuNames, type GpuSpec, type Price } from "./catalog.ts";
import { findNamed, unknownName } from "./names.ts";

const MAX_GPUS = 200;
const SUMMARY_ROW = /^((grand |sub)?totals?|sum|average|mean|median):?$/i;

const COLUMNS = {
  gpu_id: { type: "text", required: true, aliases: ["gpu", "id", "accelerator"] },
  price_per_gpu_hr: {
    type: "number",
    aliases: [
      "price",
      "price_usd",
      "usd_per_gpu_hour",
      "usd_per_hour",
      "price_per_hour",
      "price_per_gpu_hour",
      "hourly_price",
    ],
  },
  date: { type: "text", aliases: ["snapshot_date"] },
  name: { type: "text", aliases: ["gpu_name"] },
  vendor: { type: "text" },
  architecture: { type: "text" },
  vram_gb: { type: "number", aliases: ["memory_gb"] },
  bandwidth_gb_per_s: { type: "number", aliases: ["bandwidth_gbs"] },
  fp16_tflops: { type: "number", aliases: ["bf16_tflops"] },
  fp8_tflops: { type: "number" },
  int8_tops: { type: "number" },
  fp4_tflops: { type: "number" },
  watts: { type: "number", aliases: ["tdp_w", "tdp", "power_w"] },
  aliases: { type: "text" },
} as const;

interface UserTable {
  gpus: GpuSpec[];
  prices: Price[];
}

/**
 * Reads prices, specifications or both. A row for one of `known` changes only the cells that it
 * fills; any other row describes a new GPU.
 */
export async function readUserTable(path: string, known: readonly GpuSpec[]): Promise<UserTable> {
  const gpus: GpuSpec[] = [];
  const prices: Price[] = [];
  let all = known;
  const today = new Date().toISOString().slice(0, 10);
  const rows = await readTable(path, COLUMNS);
  for (const { place, gpu_id, price_per_gpu_hr, date, ...specs } of rows) {
    if (SUMMARY_ROW.test(gpu_id)) continue;
    for (const [column, value] of Object.entries({ price_per_gpu_hr, ...specs })) {
      if (typeof value === "number" && !(value >= 1e-4 && value <= 1e7)) {
        throw new InputError(
          `${place}: ${column} is ${value}, and must be from 0.0001 to 10,000,000`,
        );
      }
    }
    if ([gpu_id, ...Object.values(specs)].some((cell) => /\p{Cc}|.{301}/u.test(`${cell}`))) {
      throw new InputError(`${place} has a name with a control character or over 300 characters`);
    }
    let gpu = findNamed(all, gpuNames, gpu_id);
    const hasFigures = Object.values(specs).some((value) => typeof value === "number");
    if (!gpu && !hasFigures) {
      throw new InputError(`${place}: ${unknownName(all.map(gpuNames), gpu_id, "GPU")}`);
    }
    if (hasFigures) {
      if (!gpu && !(specs.vram_gb && specs.bandwidth_gb_per_s && specs.fp16_tflops)) {
        throw new InputError(
          `${place}: the new GPU ${gpu_id} needs vram_gb, bandwidth_gb_per_s and fp16_tflops`,
        );
      }
      const merged = {
        gpu_id,
        name: gpu_id,
        vendor: "other",
        ...gpu,
        ...specs as Partial<GpuSpec>,
      } as GpuSpec;
      merged.vendor = merged.vendor.toLowerCase();
      merged.architecture &&= merged.architecture.toLowerCase().replaceAll(" ", "_");
      if (!gpus.includes(gpu!)) {
        gpus.push(merged);
        all = overlay(known, gpus);
      } else if (JSON.stringify(merged) !== JSON.stringify(gpu)) {
        throw new InputError(`${place} describes ${merged.gpu_id} a second time, differently`);
      }
      if (gpus.length > MAX_GPUS) throw new InputError(`${path} has more than ${MAX_GPUS} GPUs`);
      gpu = merged;
    }
    if (price_per_gpu_hr) {
      // The date is only a label, so one such as 01/02/2026 is kept as written rather than guessed.
      const label = date?.replace(/^(\d{4})[-/.](\d\d)[-/.](\d\d).*/s, "$1-$2-$3").slice(0, 40);
      prices.push({ gpu_id: gpu!.gpu_id, price_per_gpu_hr, date: label ?? today });
    }
  }
  if (!gpus.length && !prices.length) {
    throw new InputError(
      `${path} has no price and no specification: it needs gpu_id with price_per_gpu_hr, or ` +
        `with vram_gb, bandwidth_gb_per_s and fp16_tflops`,
    );
  }
  return { gpus, prices };
}

/** `newer` replaces all of `older`'s rows for the GPUs that it names. */
export function overlay<T extends { gpu_id: string }>(
  older: readonly T[],
  newer: readonly T[],
): T[] {
  const replaced = new Set(newer.map((row) => row.gpu_id));
  return [...older.filter((row) => !replaced.has(row.gpu_id)), ...newer];
}
