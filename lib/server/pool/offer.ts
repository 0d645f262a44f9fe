// A model that a request can name, whether or not it is loaded.
import { ApiError, invalid } from "../errors.ts";
import type { ModelKind } from "./served_model.ts";

export interface Offer {
  name: string;
  kind: ModelKind;
  /** Other names that it answers to. They are never shown, since they may be paths. */
  aliases?: string[];
  runtime: string;
  precision: string;
  /** On disk. */
  bytes: number;
  /** An ISO time. */
  modified: string;
  /** 64 hexadecimal digits, which change when the name comes to mean another model. */
  digest: string;
  /** GGUF's architecture, or a checkpoint's `model_type`. */
  family?: string;
  parameters?: number;
  /** Its GGUF file or its folder. Never shown. */
  path?: string;
}

/**
 * A name is only ever compared, and never repeated, since it may be a path. As in Ollama, letter
 * case and the tag `:latest` need not match.
 */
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
  const there = names ? `There is ${names}` : `No ${described} is loaded: name one to lathe serve`;
  if (name && named(offers, name)) throw invalid(`That is no ${described}. ${there}`, "model");
  const message = `${names && "No such model is served. "}${there}`;
  throw new ApiError(404, "model_not_found", message, "model");
}

export function named<Each extends Offer>(offers: readonly Each[], name: string): Each | undefined {
  const plain = (text: string) => text.toLowerCase().replace(/:latest$/, "");
  return offers.find((offer) => offer.name === name) ??
    offers.find(({ aliases }) => aliases?.includes(name)) ??
    offers.find((offer) => [offer.name, ...offer.aliases ?? []].map(plain).includes(plain(name)));
}
