import assert from "node:assert/strict";
import { shippedPath } from "../../base/paths.ts";
import { BUILDS, packageOf } from "./binaries.ts";

Deno.test("deno.lock pins llama.cpp for every system, so that no first use has to change it", () => {
  const { specifiers } = JSON.parse(Deno.readTextFileSync(shippedPath("deno.lock")));
  assert.deepEqual(BUILDS.map(packageOf).filter((name) => !(name in specifiers)), []);
});
