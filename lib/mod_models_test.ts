import assert from "node:assert/strict";
import { join } from "node:path";
import { shippedPath } from "./base/paths.ts";
import { tempHome } from "./base/testing.ts";
import { compile, evaluate } from "./mod.ts";

const MODEL = "distilbert/distilgpt2";

Deno.test("the example of docs/library.md runs", async () => {
  await using home = await tempHome();
  const [, source] = /```ts\n([^]*?)```/.exec(
    await Deno.readTextFile(shippedPath("docs", "library.md")),
  );
  const path = join(home.path, "example.ts");
  await Deno.writeTextFile(path, source.replace('"lathe"', `"${import.meta.resolve("./mod.ts")}"`));
  const { stdout } = await new Deno.Command(Deno.execPath(), {
    args: ["run", "-A", "-c", shippedPath("deno.json"), path],
    env: { NO_COLOR: "1" },
  }).output();
  assert.match(new TextDecoder().decode(stdout), /^8\.\d+ 0\.\d+\n$/);
});

Deno.test("on real weights, calibration and repair lose far less than plain rounding and cutting", async () => {
  await using _home = await tempHome();
  const klOf = async (options) => {
    const { path } = await compile(MODEL, { calibrationTokens: 2048, ...options });
    return (await evaluate(path, { baseline: MODEL, max_tokens: 512 })).kl;
  };
  assert.ok(await klOf({ precision: "q8" }) < 0.01);
  assert.ok(
    await klOf({ precision: "q4" }) < 0.2 * await klOf({ precision: "q4", method: "nearest" }),
  );
  assert.ok(await klOf({ prune: 0.2 }) < 0.5 * await klOf({ prune: 0.2, method: "quick" }));
});
