import { ApiError, invalid } from "../errors.ts";
import type { ModelKind, ServedModel } from "./served_model.ts";

/** A name is only ever compared, and never repeated, since it may be a path. */
export function findModel(
  models: readonly ServedModel[],
  name: string | undefined,
  kind: ModelKind | "any" = "language",
): ServedModel {
  const fitting = models.filter((model) => kind === "any" || model.kind === kind);
  const names = fitting.map(({ options }) => options.name).join(", ");
  const among = (list: readonly ServedModel[]) =>
    list.find(({ options }) => options.name === name) ??
      list.find(({ options }) => options.aliases?.includes(name!));
  if (!name && fitting.length > 1) throw invalid(`Name a model: ${names}`, "model");
  const model = name ? among(fitting) : fitting[0];
  if (model) return model;
  const described = kind === "any" ? "model" : `${kind} model`;
  const offer = names ? `There is ${names}` : `No ${described} is loaded: name one to lathe serve`;
  if (name && among(models)) throw invalid(`That is no ${described}. ${offer}`, "model");
  throw new ApiError(
    404,
    "model_not_found",
    `${names && "No such model is loaded. "}${offer}`,
    "model",
  );
}

/** The name that the examples of `/docs` ask for. */
export function exampleModel(
  models: readonly ServedModel[],
  kind: ModelKind = "language",
): string | undefined {
  return models.find((model) => model.kind === kind)?.options.name;
}
