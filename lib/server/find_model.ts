import { ApiError, invalid } from "./errors.ts";
import type { ServedModel } from "./served_model.ts";

/** A name is only ever compared, and never repeated, since it may be a path. */
export function findModel(models: readonly ServedModel[], name?: string | null): ServedModel {
  const names = models.map(({ options }) => options.name).join(", ");
  if (!models.length) throw new ApiError(404, "model_not_found", "No model is loaded", "model");
  if (!name && models.length > 1) throw invalid(`Name a model: ${names}`, "model");
  const model = models.find(({ options }) => !name || options.name === name) ??
    models.find(({ options }) => options.aliases?.includes(name!));
  if (model) return model;
  throw new ApiError(404, "model_not_found", `No such model is loaded. There is ${names}`, "model");
}

/** The name that the examples of `/docs` ask for. */
export function exampleModel(models: readonly ServedModel[]): string | undefined {
  return models[0]?.options.name;
}
