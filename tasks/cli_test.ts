import assert from "node:assert/strict";
import { recordTable } from "./cli.ts";

Deno.test("a record that lacks a column, even the first record, gets a blank in it", () => {
  const text = recordTable([{ name: "a", p95: 7 }, { name: "b", loss: 1 }, { p95: 9, name: "c" }]);
  assert.deepEqual(text.split("\n"), [
    "name  p95  loss",
    "a       7",
    "b             1",
    "c       9",
  ]);
});
