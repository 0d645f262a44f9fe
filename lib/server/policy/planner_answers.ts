// What the planner's routes answer. It is apart from them, so that a server starts without it.
import { withMeta } from "../../planner/plan.ts";
import { currentPlanner, listGpus } from "../../planner/planner.ts";
import { predict } from "../../planner/predict.ts";
import { recommend } from "../../planner/recommend.ts";

export function gpus() {
  return listGpus(currentPlanner());
}

export function models(): string[] {
  return currentPlanner().models.map(({ name }) => name).sort();
}

export function prediction(request: Parameters<typeof predict>[1], requestId: string) {
  const planner = currentPlanner();
  return withMeta(planner, predict(planner, request), requestId);
}

export function recommendation(request: Parameters<typeof recommend>[1], requestId: string) {
  const planner = currentPlanner();
  return withMeta(planner, recommend(planner, request), requestId);
}
