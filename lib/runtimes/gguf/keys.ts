// The keys in which a GGUF file states its model's shape.
import { printable, type Value } from "./header.ts";

/** A file, whether it exists or is about to be written. */
export interface ShapeSource {
  architecture: string;
  /** Of a key under the architecture's name. */
  value(key: string): Value | undefined;
  dims(tensor: string): number[] | undefined;
  floats(tensor: string): number[] | undefined;
}

/** The file does something that a `Shape` cannot say. The message is a clause about "it". */
export class UndescribedError extends Error {}

/** Reads the architecture's keys, and refuses a value that is not of the kind asked for. */
export class Keys {
  constructor(readonly source: ShapeSource) {}

  /** Not negative. An array holds a value for each layer. */
  number(key: string, fallback?: number, layer = 0): number {
    const stored = this.source.value(key) ?? fallback;
    const value = typeof stored === "object" ? stored.items?.[layer] : stored;
    return typeof value === "number" && value >= 0 && value < Infinity ? value : this.refuse(key);
  }

  count(key: string, fallback?: number, layer = 0): number {
    const value = this.number(key, fallback, layer);
    return Number.isInteger(value) && value > 0 && value <= 2 ** 24 ? value : this.refuse(key);
  }

  /** Whether a layer is one of those that the key lists, or that are not every so-manyth. */
  marks(key: string, layer: number, period: number): boolean {
    const pattern = this.source.value(key) ?? period;
    return typeof pattern === "object"
      ? Boolean(pattern.items?.[layer] ?? this.refuse(key))
      : (layer + 1) % Number(pattern) !== 0;
  }

  /** The key must be absent, or have this value. */
  require(key: string, value: Value): void {
    if ((this.source.value(key) ?? value) !== value) this.refuse(key);
  }

  refuse(key: string): never {
    const value = printable(JSON.stringify(this.source.value(key)) ?? "missing");
    throw new UndescribedError(`its ${this.source.architecture}.${key} is ${value}`);
  }
}
