import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { tempHome } from "../base/testing.ts";
import { variantAsker } from "../measure/asking.ts";
import { compile } from "./compile.ts";
import { resolveTarget } from "./target.ts";

for (const kind of ["encoder", "decoder"]) {
  Deno.test(`a trained ${kind} stored in format 2 still answers, and is not compressed again`, async () => {
    await using _ = await tempHome();
    const sample = fileURLToPath(new URL(`testdata/${kind}_v2`, import.meta.url));
    const rows = ["aaa bcd", "mmm bcd"]
      .map((content) => ({ line: 1, messages: [{ role: "user", content }], rest: {} }));
    await using asker = await variantAsker(await resolveTarget(sample), { threads: 1 }, rows);
    const replies = await Promise.all(rows.map(asker.ask));
    assert.deepEqual(replies.map(({ text }) => text), ["billing", "shipping"]);
    assert.ok(replies.every(({ confidence }) => confidence > 0.5 && confidence <= 1));
    await assert.rejects(compile(sample, { precision: "q4" }), /trained for a task/);
  });
}
