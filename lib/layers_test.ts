import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { posix } from "node:path";
import { shippedPath } from "./base/paths.ts";

const SOURCES = readdirSync(shippedPath("lib"), { recursive: true })
  .map((file) => file.replaceAll("\\", "/"))
  .filter((file) => /\/.*\.ts$/.test(file) && !/(_test|testing|suite)\.ts$/.test(file));

function importsOf(file, { types }) {
  const text = Deno.readTextFileSync(shippedPath("lib", file));
  const code = types ? text : text.replace(/^(import|export) type [^;]*;/gm, "");
  return [...code.matchAll(/(?:from|import\(?)\s*"(\.[^"]+\.ts)"/g)]
    .map(([, path]) => posix.join(posix.dirname(file), path));
}

Deno.test("a folder of lib/ imports only from those above it in docs/architecture.md", () => {
  const table = Deno.readTextFileSync(shippedPath("docs", "architecture.md"));
  const order = [...table.matchAll(/^\| `(\w+)\/` /gm)].map(([, name]) => name);
  assert.deepEqual(new Set(SOURCES.map((file) => file.split("/")[0])), new Set(order));
  const rank = (file) => order.indexOf(file.split("/")[0]);
  const faults = SOURCES.flatMap((file) =>
    importsOf(file, { types: true }).filter((other) => rank(other) < 0 || rank(other) > rank(file))
      .map((other) => `${file}: ${other}`)
  );
  assert.deepEqual(faults, []);
});

Deno.test("no file of lib/ loads itself through others", () => {
  const cleared = new Set();
  function visit(file, path) {
    assert.ok(!path.includes(file), [...path.slice(path.indexOf(file)), file].join(" → "));
    if (cleared.has(file)) return;
    for (const other of importsOf(file, { types: false })) visit(other, [...path, file]);
    cleared.add(file);
  }
  for (const file of SOURCES) visit(file, []);
});

Deno.test("only the table of APIs imports from an API's folder of lib/server", () => {
  const apiOf = (file) => /^server\/(?!pool\/)(\w+)\//.exec(file)?.[1];
  const reaching = SOURCES.flatMap((file) =>
    importsOf(file, { types: true }).filter((other) => apiOf(other) && apiOf(other) !== apiOf(file))
      .map((other) => `${file} → ${apiOf(other)}`)
  );
  const apis = new Set(SOURCES.map(apiOf).filter(Boolean));
  assert.deepEqual(new Set(reaching), new Set([...apis].map((api) => `server/apis.ts → ${api}`)));
});

Deno.test("no import names a large package in full, which every job would then fetch", () => {
  const naming = SOURCES.filter((file) =>
    /(^import (?!type)[^;]*|import\()"(onnxruntime-node|tokenizers|[./\w]+onnx_probe\.ts)"/m
      .test(Deno.readTextFileSync(shippedPath("lib", file)))
  );
  assert.deepEqual(naming, ["host/onnx_probe.ts"]);
});
