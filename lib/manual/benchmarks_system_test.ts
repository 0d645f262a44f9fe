// Runs the commands of docs/benchmarks.md at their smallest. Their figures mean nothing here.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { shippedPath } from "../base/paths.ts";
import { tempHome } from "../base/testing.ts";
import { shellIn, tinyMessages, writeStandIns } from "./testing.ts";

const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const FILE = "model-Q4_K_M.gguf";
const STAND_INS = [
  [/embed MODEL --gguf FILE --onnx FILE/, "embed sentence-transformers/all-MiniLM-L6-v2"],
  [/demand A B C/, `demand ${MODEL} HuggingFaceTB/SmolLM2-360M-Instruct HuggingFaceTB/SmolLM3-3B`],
  [/random_model NAME FILE/, "random_model Qwen3.5-2B random.gguf"],
  [/\S+\.gguf(?<!random\.gguf)|\b(FILE|TARGET|DRAFT)\b/g, FILE],
  [/\b(MODEL|NAME)\b/, MODEL],
];
/** The last value of a flag counts. */
const SHORTER = {
  agreement: "--max-tokens 512",
  context: "--rounds 1 --prompt-tokens 512",
  demand: "--requests 16",
  embed: "--rounds 1",
  engine: "--rounds 1 --output-tokens 2",
  fleet: "--jobs 10 --workers 2",
  isolation: "--seconds 1",
  jsonschemabench: "--skip 1",
  optimize: "--max-builds 0 --max-tokens 256 --threads 1",
  planner: "--only latency",
  policy: shippedPath("data", "measurements", "synthetic_one_core.jsonl"),
  schemas: "--samples 1",
  serving: "--rounds 1",
  soak: "--requests 40 --clients 4 --runtime gguf",
  speculation: "--only greedy --output-tokens 2",
  tasks: "--only banking77 --stages optimize test",
};
/** These have nothing to do without a peer, so they must come as far as asking for it. */
const NEEDED_PEERS = [
  [/bench stock|--only cold/, /LLAMA_CPP_BIN/],
  [/bench (parity|trainer)/, /torch/],
];

const PAGE = readFileSync(shippedPath("docs", "benchmarks.md"), "utf8").replaceAll("\\\n", "");
const COMMANDS = [...PAGE.matchAll(/lathe bench (\w+)[^`\n]*/g)];

async function writeData(folder) {
  const judged = {
    description: "a flag",
    schema: { type: "boolean" },
    tests: [{ description: "true", data: true, valid: true }],
  };
  const files = {
    "wikitext2-test.txt": "Some prose to score. ".repeat(200),
    "tasks/banking77-train.csv": tinyMessages("label", 60),
    "tasks/banking77-test.csv": tinyMessages("label", 8),
    "schemas/type.json": JSON.stringify([judged]),
    "jsonschemabench/Snowplow---1.json": JSON.stringify(judged),
    "jsonschemabench/Snowplow---2.json": JSON.stringify(judged),
  };
  for (const [name, text] of Object.entries(files)) {
    await mkdir(join(folder, name, ".."), { recursive: true });
    await writeFile(join(folder, name), text);
  }
}

Deno.test("the manual's benchmarks run", async (test) => {
  await using home = await tempHome();
  await writeStandIns(home.path);
  await writeData(home.path);
  const { shell, succeeds } = shellIn(home.path);
  assert.ok(COMMANDS.length > 15);
  const lines = COMMANDS.map(([line, name]) =>
    STAND_INS.reduce((text, [from, to]) => text.replace(from, to), line).replace("FOLDER", name)
      .replace(" -- ", " --chats 1 --output-tokens 2 -- ") + ` ${SHORTER[name] ?? ""}`
  );
  for (const line of new Set(lines)) {
    await test.step(line, async () => {
      const [, needed] = NEEDED_PEERS.find(([pattern]) => pattern.test(line)) ?? [];
      if (!needed) return void await succeeds(line);
      const run = shell(line);
      assert.notEqual(await run.code, 0);
      assert.match(run.stderr, needed);
    });
  }
});
