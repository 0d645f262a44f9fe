import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { floatsOf } from "./vectors.ts";

Deno.test("a vector's short numbers give back the same 32-bit floats", () => {
  const vectors = fc.float32Array({ noNaN: true, noDefaultInfinity: true });
  fc.assert(
    fc.property(vectors, (vector) => {
      const floats = floatsOf(Buffer.from(vector.buffer).toString("base64"));
      assert.deepEqual(Float32Array.from(floats), vector);
    }),
    { seed: 1 },
  );
});
