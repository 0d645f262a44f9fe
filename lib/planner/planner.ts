// Loads the catalog and the trained predictor.
import { createHash } from "node:crypto";
import { statSync } from "node:fs";
import type { z } from "zod";
import { writeTextAtomically } from "../base/atomic.ts";
import { digest } from "../base/files.ts";
import { homePath, shippedPath } from "../base/paths.ts";
import { note, warn } from "../base/progress.ts";
import { median } from "../math/stats.ts";
import { type Additions, additionsPath, readAdditions } from "./additions.ts";
import {
  type Catalog,
  type GpuSpec,
  hasSpecs,
  type ModelSize,
  shippedCatalog,
  shippedResults,
} from "./catalog.ts";
import { type GpuPredictor, PREDICTOR } from "./predictor.ts";
import type { GPU_LISTING, Version } from "./schemas.ts";
import { observe, trainPredictor } from "./training.ts";
import { overlay, readUserTable } from "./user_tables.ts";

export const SHIPPED_PREDICTOR = shippedPath("data", "gpu", "predictor.json");

/** All that an answer needs, in memory. */
export interface Planner {
  gpus: GpuSpec[];
  models: ModelSize[];
  /** The median of each GPU's quotes, since providers differ up to sixfold. */
  prices: Map<string, { usdPerHour: number; quotes: number }>;
  predictor: GpuPredictor;
  version: Version;
}

let loaded: { stamp: string; catalog: Catalog; planner: Planner } | undefined;

/** The shipped data under the user's imports. It is read again only after an import. */
export function currentPlanner(): Planner {
  const info = statSync(additionsPath(), { throwIfNoEntry: false });
  const stamp = [additionsPath(), info?.ino, info?.mtimeMs, info?.size].join();
  if (loaded?.stamp !== stamp) {
    const additions = readAdditions();
    const catalog = catalogWith(additions);
    loaded = { stamp, catalog, planner: assemble(catalog, predictorFor(additions).predictor) };
  }
  return loaded.planner;
}

/** Without the user's imports, so that it answers alike on every machine. */
export function shippedPlanner(): Planner {
  const predictor = PREDICTOR.parse(JSON.parse(Deno.readTextFileSync(SHIPPED_PREDICTOR)));
  return assemble(shippedCatalog(), predictor);
}

/** The current planner with CSV tables of prices or GPUs laid over it. Nothing is stored. */
export async function plannerWith(tables: readonly string[]): Promise<Planner> {
  const planner = currentPlanner();
  let { catalog } = loaded!;
  for (const path of tables) {
    catalog = catalogWith(await readUserTable(path, catalog.gpus), catalog);
  }
  return tables.length ? assemble(catalog, planner.predictor) : planner;
}

export function catalogWith(
  added: Pick<Catalog, "gpus" | "prices">,
  base = shippedCatalog(),
): Catalog {
  return {
    ...base,
    gpus: overlay(base.gpus, added.gpus),
    prices: overlay(base.prices, added.prices),
  };
}

export function listGpus(planner: Planner): z.infer<typeof GPU_LISTING>[] {
  return planner.gpus.map((gpu) => ({
    id: gpu.gpu_id,
    name: gpu.name,
    vendor: gpu.vendor,
    architecture: gpu.architecture ?? null,
    vram_gb: gpu.vram_gb,
    in_model_scope: hasSpecs(gpu),
    price_per_gpu_hr: planner.prices.get(gpu.gpu_id)?.usdPerHour ?? null,
  }));
}

/**
 * The shipped predictor, or one that has also learned the imported results. That one is cached, and
 * trained again if the results or a release have changed; `saved` settles once it is on disk.
 */
export function predictorFor(
  additions: Additions,
): { predictor: GpuPredictor; saved?: Promise<void> } {
  const shippedText = Deno.readTextFileSync(SHIPPED_PREDICTOR);
  if (!additions.results.length) return { predictor: PREDICTOR.parse(JSON.parse(shippedText)) };
  // Results were measured on GPUs as they are sold, whatever figures the user has set for them.
  const shipped = shippedCatalog();
  const gpus = overlay(additions.gpus, shipped.gpus.filter(hasSpecs));
  const rows = observe([...shippedResults(), ...additions.results], { ...shipped, gpus });
  const path = homePath("planner", "predictor.json");
  const key = digest(shippedText, rows);
  try {
    const cached = JSON.parse(Deno.readTextFileSync(path));
    if (cached.key === key) return { predictor: PREDICTOR.parse(cached.predictor) };
  } catch {
    // A cache that is missing or damaged is made again.
  }
  note("Training the planner on the imported results");
  const predictor = PREDICTOR.parse(trainPredictor(rows));
  const saved = writeTextAtomically(path, JSON.stringify({ key, predictor }))
    .catch((error) => warn(`Cannot keep the trained planner in ${path}: ${error.message}`));
  return { predictor, saved };
}

function assemble({ gpus, models, prices }: Catalog, predictor: GpuPredictor): Planner {
  const quotes = [...Map.groupBy(prices, (price) => price.gpu_id)];
  const dates = [...Map.groupBy(prices, (price) => price.date)];
  return {
    gpus,
    models,
    prices: new Map(quotes.map(([id, all]) => [id, {
      usdPerHour: Number(median(all.map((price) => price.price_per_gpu_hr)).toFixed(4)),
      quotes: all.length,
    }])),
    predictor,
    version: {
      model_artifact_version: `mlperf-${predictor.newest_round}+${
        predictor.data_digest.slice(0, 8)
      }`,
      model_artifact_sha256: createHash("sha256").update(JSON.stringify(predictor)).digest("hex"),
      // The date that most quotes carry.
      pricing_snapshot_date: dates.sort((a, b) => b[1].length - a[1].length)[0][0],
      gpu_spec_db_version: digest(gpus),
    },
  };
}
