import assert from "node:assert/strict";
import config from "../deno.json" with { type: "json" };
import { shippedPath } from "../lib/base/paths.ts";
import { stalePages } from "./manual.ts";

Deno.test("the manual's tables of flags and keys are those of the code", async () => {
  assert.deepEqual([...(await stalePages()).keys()], [], "They are stale: run `deno task manual`");
});

Deno.test("the manual has the flags of every command", () => {
  const page = Deno.readTextFileSync(shippedPath("docs", "commands.md"));
  const listed = [...page.matchAll(/<!-- flags: (.+) -->/g)].flatMap(([, list]) => list.split(" "));
  const commands = Object.values(config.tasks).flatMap((line) =>
    /main\.ts (\w+)/.exec(line)?.[1] ?? []
  );
  assert.deepEqual(listed.sort(), commands.sort());
});
