// A model that a request can name, whether or not it is loaded.
import type { LocalModel } from "../../store/local_models.ts";
import { named } from "../../store/names.ts";
import { ApiError, invalid } from "../errors.ts";
import type { ModelKind } from "./served_model.ts";

/** Its `aliases` and its `path` are never shown, since they may tell of this machine's folders. */
export type Offer =
  & Pick<LocalModel, "name" | "kind" | "precision" | "bytes" | "modified" | "digest">
  & Partial<Pick<LocalModel, "aliases" | "family" | "parameters" | "path">>
  & { runtime: string };

/** A name is only ever compared, and never repeated, since it may be a path. */
export function findOffer<Each extends Offer>(
  offers: readonly Each[],
  name: string | undefined,
  kind: ModelKind | "any",
): Each {
  const fitting = offers.filter((offer) => kind === "any" || offer.kind === kind);
  const names = fitting.map((offer) => offer.name).join(", ");
  if (!name && fitting.length > 1) throw invalid(`Name a model: ${names}`, "model");
  const found = name ? named(fitting, name) : fitting[0];
  if (found) return found;
  const described = kind === "any" ? "model" : `${kind} model`;
  const there = names
    ? `There is ${names}`
    : `No ${described} is served: name one to lathe serve, or pull one for --on-demand`;
  if (name && named(offers, name)) throw invalid(`That is no ${described}. ${there}`, "model");
  const message = `${names && "No such model is served. "}${there}`;
  throw new ApiError(404, "model_not_found", message, "model");
}
