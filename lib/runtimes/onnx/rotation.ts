// The rotary tables that the graph takes as inputs.
import { indices } from "../../math/matrix.ts";
import { type Rope, ropeTables } from "../../model/rope.ts";
import type { Shape } from "../../model/transformer.ts";
import { paddedHeadWidth } from "./format.ts";

/** The names of the cosine and sine inputs for one of a model's rotations. */
export function ropeInputs(shape: Shape, rope: Rope): string[] {
  const index = ropesOf(shape).findIndex((each) => JSON.stringify(each) === JSON.stringify(rope));
  return ["cos", "sin"].map((name) => index ? `${name}.${index}` : name);
}

/** Each rotation that some layer uses, once. */
export function ropesOf(shape: Shape): Rope[] {
  const all = shape.layers.flatMap(({ rope = shape.rope }) => rope ?? []);
  return [...new Map(all.map((rope) => [JSON.stringify(rope), rope])).values()];
}

/** Every input's table for `places` positions. Pairs that do not rotate turn by no angle. */
export function paddedRopeTables(
  shape: Shape,
  places: number,
  contextTokens: number,
): Record<string, [Float32Array, number[]]> {
  const padded = paddedHeadWidth(shape) / 2;
  return Object.fromEntries(
    ropesOf(shape).flatMap((rope) => {
      const { cos, sin } = ropeTables(rope, shape.headWidth, indices(0, places), contextTokens);
      const pairs = cos.length / places;
      return [cos, sin].map((table, i) => {
        const values = new Float32Array(places * padded).fill(table === cos ? 1 : 0);
        for (let at = 0; at < places; at++) {
          values.set(table.subarray(at * pairs, (at + 1) * pairs), at * padded);
        }
        return [ropeInputs(shape, rope)[i], [values, [places, padded]]];
      });
    }),
  );
}

/**
 * The fused attention pairs each channel of a head's first half with one of its second. Where only
 * `width` channels rotate, this order of a head's channels puts their pairs so.
 */
export function pairedOrder(headWidth: number, width: number): number[] {
  const middle = (headWidth + width) / 2;
  const runs = [[0, width / 2], [width, middle], [width / 2, width], [middle, headWidth]];
  return runs.flatMap(([from, to]) => indices(from, to));
}
