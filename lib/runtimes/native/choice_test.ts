import assert from "node:assert/strict";
import { join } from "node:path";
import { tempFolder } from "../../base/testing.ts";
import { CompilerError } from "../../host/c_compiler.ts";
import { chooseKernels } from "./choice.ts";
import { kernelChoice } from "./library.ts";
import { buildKernels } from "./paths.ts";

const { path: own } = await kernelChoice();
const FAULTS = {
  wrong: "-D__builtin_convertvector(x,type)=(type)(x)",
  crashes: "-D__builtin_prefetch(...)=__builtin_trap()",
};

Deno.test("a path that is wrong, crashes or does not build is reported and never chosen", async () => {
  await using folder = await tempFolder();
  const file = join(folder.path, "choice.json");
  const build = (path, ...flags) => {
    if (path === "unbuilt") return Promise.reject(new CompilerError("cc failed"));
    if (path === "plain" || path === "right") {
      return buildKernels(path === "plain" ? path : own, ...flags);
    }
    // Its sample is right, and its whole build is wrong.
    if (path === "late" && flags.length) return buildKernels(own, ...flags);
    return buildKernels(own, "-DSAMPLE_BUILD", "-w", FAULTS[path] ?? FAULTS.wrong);
  };
  const choice = await chooseKernels(
    ["unbuilt", "wrong", "crashes", "right", "plain"],
    file,
    build,
  );
  assert.equal(choice.path, "right");
  const [unbuilt, wrong, crashes, right] = choice.trials;
  assert.equal(unbuilt.failure, "cc failed");
  assert.match(wrong.failure, /a product in Q4_K differs/);
  assert.match(crashes.failure, /ended with SIG(ILL|TRAP)/);
  assert.ok(right.gops > 0 && !right.failure);

  const remembered = await chooseKernels(["right"], file, () => assert.fail("built again"));
  assert.equal(JSON.stringify(remembered), JSON.stringify(choice));

  const late = await chooseKernels(["late", "plain"], join(folder.path, "late.json"), build);
  assert.ok(late.path === "plain" && late.trials[0].gops > 0 && late.trials[0].failure);
});
