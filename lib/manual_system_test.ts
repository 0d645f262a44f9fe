// Runs the manual's commands as they are written, with tiny models under the real ones' names.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { copyFile, cp, mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { PROJECT_FLAGS } from "./base/packages.ts";
import { shippedPath } from "./base/paths.ts";
import { freePort, tempHome } from "./base/testing.ts";
import { tinyEmbedder, tinyReranker } from "./embed/testing.ts";
import { denoLine, Spawned } from "./fleet/testing.ts";
import { defaultText } from "./model/corpus.ts";
import { writeSyntheticCheckpoint } from "./model/synthetic.ts";
import { TINY_CONFIGS } from "./model/testing.ts";
import { compile } from "./variant/compile.ts";

const STAND_INS = {
  "openai-community/gpt2": TINY_CONFIGS.gpt2,
  "distilbert/distilgpt2": { ...TINY_CONFIGS.gpt2, n_layer: 2 },
  "HuggingFaceTB/SmolLM2-135M-Instruct": { ...TINY_CONFIGS.llama, max_position_embeddings: 512 },
  "meta-llama/Llama-3.1-70B": TINY_CONFIGS.llama3,
  "owner/model": TINY_CONFIGS.llama,
};
/** The tests themselves, and the fleet over TLS, which lib/fleet/access_system_test.ts sets up. */
const ELSEWHERE = /task test|nats\.conf|NATS_USER|tls:/;
const SHORTER = {
  optimize: "--max-builds 1 --max-tokens 256 --calibration-tokens 512 --threads 1",
  "sweep --fleet": "--precision f32 --prune 0 --runtime onnx --threads 1 --quality-tokens 0",
  sweep: "--max-jobs 1",
};
const KEEPS_RUNNING = /^(\S+=\S+ )?(nats-server|lathe (serve|worker))/;

function blocksOf(...languages) {
  const pages = ["README.md", ...readdirSync(shippedPath("docs")).map((name) => `docs/${name}`)];
  return pages.flatMap((page) =>
    [...readFileSync(shippedPath(page), "utf8").matchAll(/^```(\w+)\n([^]*?)^```/gm)]
      .filter(([, language]) => languages.includes(language))
      .map(([, language, text]) => ({ page, language, text }))
  );
}

async function furnish(folder) {
  const snapshotOf = async (id) => {
    const repo = join(folder, "hub", `models--${id.replace("/", "--")}`);
    await mkdir(join(repo, "refs"), { recursive: true });
    await mkdir(join(repo, "snapshots", "0"), { recursive: true });
    await writeFile(join(repo, "refs", "main"), "0");
    return join(repo, "snapshots", "0");
  };
  for (const [id, config] of Object.entries(STAND_INS)) {
    await writeSyntheticCheckpoint(await snapshotOf(id), config);
  }
  const embedder = await snapshotOf("sentence-transformers/all-MiniLM-L6-v2");
  await cp(await tinyEmbedder(folder), embedder, { recursive: true });
  const reranker = await snapshotOf("cross-encoder/ms-marco-MiniLM-L6-v2");
  await cp(await tinyReranker(folder), reranker, { recursive: true });
  for (const precision of ["Q8_0", "Q4_K_M"]) {
    const recipe = { runtime: "gguf", precision, method: "nearest" };
    const { path } = await compile(await snapshotOf("owner/model"), recipe);
    for (const to of [folder, await snapshotOf("owner/model-GGUF")]) {
      await copyFile(path, join(to, `model-${precision}.gguf`));
    }
  }
  await writeFile(join(folder, "my-notes.txt"), defaultText("evaluation").slice(0, 3000));
  await writeFile(join(folder, "tickets.jsonl"), blocksOf("jsonl")[0].text.repeat(4));
}

/** Every address becomes one on loopback, and every long job a short one. */
function adapted(line, { http, nats }, folder) {
  const command = line.replace(/\s+#.*/, "").replace(/^(npx -y deno@\S+|deno) task/, "lathe")
    .replace("optimize MODEL", "optimize owner/model").replace("=…", "=secret")
    .replace("10.0.0.5:4222", `127.0.0.1:${nats}`).replace("0.0.0.0", "127.0.0.1")
    .replace("/var/lib/nats", `${folder}/nats --addr 127.0.0.1 --port ${nats}`)
    .replace("curl localhost:8000", `curl --fail --silent --noproxy localhost localhost:${http}`);
  const extra = Object.entries({ ...SHORTER, serve: `--port ${http}` })
    .find(([start]) => command.includes(`lathe ${start}`))?.[1];
  return `${command} ${extra ?? ""}`;
}

Deno.test("the manual's examples run", async (test) => {
  await using home = await tempHome();
  await furnish(home.path);
  const env = { HF_HUB_CACHE: join(home.path, "hub"), HF_HUB_OFFLINE: "1" };
  const lathe = denoLine("tasks/main.ts").map((word) => `'${word}'`).join(" ");
  const shell = (command) => {
    const script = command.replace(
      /^((?:\S+=\S+ )?)(\S+)/,
      (_, variable, program) => `${variable}exec ${program === "lathe" ? lathe : program}`,
    );
    return new Spawned(["bash", "-c", `cd '${home.path}' && ${script}`], env);
  };
  const succeeds = async (command) => {
    const run = shell(command);
    assert.equal(await run.code, 0, `${command}: ${run.stderr}`);
    assert.ok(run.stdout.trim(), `${command} printed nothing`);
    return run.stdout;
  };

  for (const { page, language, text } of blocksOf("sh", "console")) {
    const lines = text.trim().split("\n").filter((line) => !ELSEWHERE.test(line));
    if (!lines.length) continue;
    await test.step(`${page}: ${lines[0]}`, async () => {
      if (language === "console") {
        const printed = await succeeds(lines[0].slice("$ ".length));
        for (const line of lines.slice(1, -1)) assert.ok(printed.includes(line), line);
        return;
      }
      await using running = new AsyncDisposableStack();
      const ports = { http: freePort(), nats: freePort() };
      for (const command of lines.map((line) => adapted(line, ports, home.path))) {
        if (!KEEPS_RUNNING.test(command)) await succeeds(command);
        else await running.use(shell(command)).says(/ready|waiting for jobs/i);
      }
    });
  }

  await test.step("the table of prices and GPUs", async () => {
    await writeFile(join(home.path, "gpus.csv"), blocksOf("csv")[0].text);
    assert.match(await succeeds("lathe plan llama2-70b --gpus gpus.csv"), /example_x1/);
  });
  for (const { page, text } of blocksOf("ts")) {
    await test.step(`${page}: the program`, async () => {
      const library = JSON.stringify(import.meta.resolve("./mod.ts"));
      await writeFile(join(home.path, "example.ts"), text.replace('"lathe"', library));
      const deno = `'${Deno.execPath()}' run -A '${PROJECT_FLAGS.join("' '")}'`;
      assert.doesNotMatch(await succeeds(`${deno} example.ts`), /undefined|NaN/);
    });
  }
});
