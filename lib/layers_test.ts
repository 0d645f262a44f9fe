import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { shippedPath } from "./base/paths.ts";

Deno.test("a folder of lib/ imports only from those above it in docs/architecture.md", () => {
  const order = [
    ...Deno.readTextFileSync(shippedPath("docs", "architecture.md")).matchAll(/^\| `(\w+)\/` /gm),
  ].map(([, name]) => name);
  const faults = [];
  for (const file of readdirSync(shippedPath("lib"), { recursive: true })) {
    const [folder, ...rest] = file.split(/[\\/]/);
    if (!rest.length || !file.endsWith(".ts") || /(_test|testing|suite)\.ts$/.test(file)) continue;
    assert.ok(order.includes(folder), `${folder}/ is not in the table`);
    const pattern = new RegExp(`"(?:\\.\\./){${rest.length}}(\\w+)/([\\w/]+)\\.ts"`, "g");
    for (
      const [, target, name] of Deno.readTextFileSync(shippedPath("lib", file)).matchAll(pattern)
    ) {
      // The host's probes are small ONNX graphs.
      if (order.indexOf(target) > order.indexOf(folder) && `${target}/${name}` !== "onnx/proto") {
        faults.push(`${file}: ${target}`);
      }
    }
  }
  assert.deepEqual(faults, []);
});
