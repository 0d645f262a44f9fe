/** Runs a checkout on tiny seeded models, and lists its JSON keys and tensors. */
import { gguf } from "@huggingface/gguf";
import { createHash } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { tinyCheckpoint, type TinyName } from "../../lib/model/testing.ts";
import { type Checkout, type Facts } from "./testing.ts";

/** Whether these appear depends on the host, or on what the search tried. */
const OCCASIONAL = /cache_bytes\.|settings\.(flash_attention|cache_type|int8_batches)/;

/** Such as `variants[].measured.kl`. */
function keyPaths(value: unknown, at = ""): string[] {
  if (typeof value !== "object" || value === null) return [];
  const paths = Array.isArray(value)
    ? value.flatMap((item) => keyPaths(item, `${at}[]`))
    : Object.entries(value).flatMap(([key, each]) => {
      const path = at ? `${at}.${key}` : key;
      return [path, ...keyPaths(each, path)];
    });
  return [...new Set(paths)].filter((path) => !OCCASIONAL.test(path));
}

/** Of each command with `--json`, and of each function of lib/mod.ts. `home` is `LATHE_HOME`. */
export async function keys(lathe: Checkout, home: string): Promise<Facts> {
  const facts: Facts = {};
  async function run(command: string, ...args: string[]) {
    const result = JSON.parse(await lathe.run(...command.split(" "), ...args, "--json"));
    facts[`lathe ${command}`] = keyPaths(result);
    return result;
  }
  const library = await lathe.import("lib/mod.ts");
  async function call(name: string, ...args: unknown[]) {
    const result = await library[name](...args);
    facts[`${name}()`] = keyPaths(result);
    return result;
  }
  const model = await tinyCheckpoint(home, "llama");

  const [{ key }] = await Promise.all([run("profile"), call("profile")]);
  // Marks the runtime as probed, which saves ten seconds.
  writeFileSync(join(home, "hosts", `${key}.onnx-probed`), "");

  const { path, id } = await run("compile", model, "--precision=q8", "--method=quick");
  await call("compile", model, { precision: "q8", method: "quick" });
  await run("evaluate", path, "--baseline", model, "--max-tokens=256");
  await call("evaluate", path, { baseline: model, max_tokens: 256 });
  await run("measure", path, "--threads=1", "--rounds=2", "--seconds=0.05");
  await run("predict", model, "--no-probe");

  const prompts = join(home, "prompts.jsonl");
  writeFileSync(prompts, JSON.stringify({ prompt: "the rain", expected: "in" }));
  const search = {
    runtime: "onnx",
    method: "quick",
    threads: 1,
    max_builds: 1,
    max_tokens: 256,
    output_tokens: 8,
    prompts,
  };
  const flags = Object.entries(search).map(([key, to]) => `--${key.replaceAll("_", "-")}=${to}`);
  await run("optimize", model, ...flags);
  await call("optimize", { model, ...search });

  const grid = ["--runtime=onnx", "--precision=q8", "--prune=0", "--threads=1", "--method=quick"];
  const work = [
    "--prompt-tokens=8",
    "--output-tokens=8",
    "--concurrency=1",
    "--rounds=2",
    "--quality-tokens=64",
  ];
  await run("sweep --dry-run", model, ...grid, ...work);
  await run("sweep", model, ...grid, ...work);
  await run(
    "train",
    join(lathe.root, "data/measurements/synthetic_one_core.jsonl"),
    "--no-shipped",
    "--out",
    join(home, "trained.json"),
  );
  await run("report --local");

  {
    await using server = await lathe.serve(path, "--threads=1");
    facts["lathe serve"] = keyPaths(server.printed);
  }
  await (await call("serve", { targets: [path], port: 0 })).close();

  await run("models list");
  await run("models export", id, join(home, "exported"));
  await run("models remove", id);

  // Within this price the best GPU has MLPerf results, so `measured` is not null.
  await run("plan", "llama2-70b", "--budget-per-gpu-hr=5");
  await call("plan", { model_name: "llama2-70b", budget_per_gpu_hr: 5 });
  await run("plan --gpu-id", "h200_sxm", "llama2-70b");
  await run("plan list");
  const prices = join(home, "prices.csv");
  writeFileSync(prices, "gpu_id,price_per_gpu_hr\nh200_sxm,2\n");
  await run("plan import", prices);
  await run("plan forget", "prices");
  return facts;
}

const FAMILIES: TinyName[] = ["gpt2", "llama", "llama3", "mistral", "qwen2", "qwen3"];

/** The hash of each recipe's tensors. Calibration is left out, since its sums depend on the CPU. */
export async function tensors(lathe: Checkout, home: string): Promise<Facts> {
  const { compile } = await lathe.import("lib/variant/compile.ts");
  const facts: Facts = {};
  for (const family of FAMILIES) {
    const model = await tinyCheckpoint(home, family);
    const recipes = !["gpt2", "llama"].includes(family) ? [{}] : [
      {},
      { precision: "q8", method: "nearest" },
      { precision: "q4", method: "quick", prune: 0.25 },
    ];
    for (const runtime of ["onnx", "gguf"]) {
      for (const recipe of recipes) {
        const { path, precision, prune, method } = await compile(model, { runtime, ...recipe });
        const bytes = runtime === "onnx"
          ? await Deno.readFile(join(path, "weights.bin"))
          : (await Deno.readFile(path))
            .subarray(Number((await gguf(path, { allowLocalFile: true })).tensorDataOffset));
        facts[`${family} ${runtime} ${precision} ${method}, pruned by ${prune}`] = [
          createHash("sha256").update(bytes).digest("hex"),
        ];
      }
    }
  }
  return facts;
}
