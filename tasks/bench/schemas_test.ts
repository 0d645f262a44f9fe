import assert from "node:assert/strict";
import { benchSchemas } from "./schemas.ts";

const data = Deno.env.get("LATHE_TEST_DATA");
Deno.test(
  "no schema of the JSON Schema Test Suite is enforced wrongly",
  { ignore: !data },
  async () => {
    const { enforced, faults } = await benchSchemas(`${data}/json-schema`, 1);
    assert.deepEqual(faults, []);
    assert.ok(enforced > 330);
  },
);
