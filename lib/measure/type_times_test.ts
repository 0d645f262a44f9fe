import assert from "node:assert/strict";
import { boundByMemory } from "./type_times.ts";

Deno.test("a type takes at least the time to read its bytes, and keeps a slower one of its own", () => {
  assert.deepEqual(
    boundByMemory({ Q3_K: 16, IQ4_XS: 16.5, IQ4_NL: 16, Q8_0: 34 }),
    { Q3_K: 16, IQ4_XS: 17, IQ4_NL: 18, Q8_0: 34 },
  );
});
