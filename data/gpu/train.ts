// Writes predictor.json from the tables beside it: deno run -A data/gpu/train.ts
import { shippedCatalog, shippedResults } from "../../lib/planner/catalog.ts";
import { SHIPPED_PREDICTOR } from "../../lib/planner/planner.ts";
import { PREDICTOR } from "../../lib/planner/predictor.ts";
import { observe, trainPredictor } from "../../lib/planner/training.ts";

const predictor = trainPredictor(observe(shippedResults(), shippedCatalog()));
await Deno.writeTextFile(SHIPPED_PREDICTOR, JSON.stringify(PREDICTOR.parse(predictor)));
