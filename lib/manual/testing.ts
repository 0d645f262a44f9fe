// A place to run the manual's commands in, with tiny models under the real ones' names.
import assert from "node:assert/strict";
import { copyFile, cp, mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { tinyEmbedder, tinyReranker } from "../embed/testing.ts";
import { denoLine, Spawned } from "../fleet/testing.ts";
import { writeSyntheticCheckpoint } from "../model/synthetic.ts";
import { TINY_CONFIGS } from "../model/testing.ts";
import { compile } from "../variant/compile.ts";

const CHAT_MODEL = { ...TINY_CONFIGS.llama, max_position_embeddings: 512 };
const STAND_INS = {
  "openai-community/gpt2": TINY_CONFIGS.gpt2,
  "distilbert/distilgpt2": { ...TINY_CONFIGS.gpt2, n_layer: 2 },
  "HuggingFaceTB/SmolLM2-135M-Instruct": CHAT_MODEL,
  "HuggingFaceTB/SmolLM2-360M-Instruct": CHAT_MODEL,
  "HuggingFaceTB/SmolLM2-1.7B-Instruct": CHAT_MODEL,
  "HuggingFaceTB/SmolLM3-3B": CHAT_MODEL,
  "meta-llama/Llama-3.1-70B": { ...TINY_CONFIGS.llama3, max_position_embeddings: 4096 },
};

/** A CSV file's text. The tiny encoder reads 40 letters, which real messages would overrun. */
export function tinyMessages(answerColumn: string, rows: number, labelledRows = rows): string {
  const lines = Array.from({ length: rows }, (_, n) => {
    const [text, team] = n % 2 ? ["the bill is", "billing"] : ["my box is", "shipping"];
    return `${text} ${"abcdefgh"[n % 8]}${"abcdefgh"[n >> 3]},${n < labelledRows ? team : ""}\n`;
  });
  return `text,${answerColumn}\n${lines.join("")}`;
}

/** Fills `hub/` in the folder, and writes model-Q4_K_M.gguf and a Python that lacks torch. */
export async function writeStandIns(folder: string): Promise<void> {
  const snapshotOf = async (id: string) => {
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
  const recipe = { runtime: "gguf", precision: "Q4_K_M", method: "nearest" } as const;
  const { path } = await compile(await snapshotOf("meta-llama/Llama-3.1-70B"), recipe);
  await copyFile(path, join(folder, "model-Q4_K_M.gguf"));
  const refusal = "echo \"ModuleNotFoundError: No module named 'torch'\" >&2; exit 1";
  await writeFile(join(folder, "python"), `#!/bin/sh\n${refusal}\n`, { mode: 0o755 });
}

/** Runs lines of the manual in that folder. No peer is at hand, whatever the machine has. */
export function shellIn(folder: string) {
  const env = {
    HF_HUB_CACHE: join(folder, "hub"),
    HF_HUB_OFFLINE: "1",
    LLAMA_CPP_BIN: "",
    LATHE_PYTHON: join(folder, "python"),
  };
  const lathe = denoLine("tasks/main.ts").map((word) => `'${word}'`).join(" ");
  const shell = (command: string) => {
    const script = command.replace(
      /^((?:\S+=\S+ )?)(\S+)/,
      (_, variable, program) => `${variable}exec ${program === "lathe" ? lathe : program}`,
    );
    return new Spawned(["bash", "-c", `cd '${folder}' && ${script}`], env);
  };
  const succeeds = async (command: string) => {
    const run = shell(command);
    assert.equal(await run.code, 0, `${command}: ${run.stderr}`);
    assert.ok(run.stdout.trim(), `${command} printed nothing`);
    return run.stdout;
  };
  return { shell, succeeds };
}
