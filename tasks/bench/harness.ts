/** lm-evaluation-harness's scores through the server, beside those of its own Transformers back end. */
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { readJson } from "../../lib/base/files.ts";
import { outputOf } from "../../lib/base/subprocess.ts";
import { tempFolder } from "../../lib/base/testing.ts";
import { formatPercent } from "../../lib/base/units.ts";
import { openCheckpoint } from "../../lib/model/checkpoint.ts";
import { defaultText } from "../../lib/model/corpus.ts";
import { benchCommand, publish, recordTable } from "../cli.ts";
import { startServer } from "./shared/serving_client.ts";
import { variantsToServe } from "./shared/serving_variants.ts";

const [QUESTIONS, ENDINGS, PASSAGES] = [24, 4, 3];
const [START_WORDS, ENDING_WORDS] = [12, 3];

interface Scores extends Record<"accuracy" | "word_perplexity", number> {
  log_likelihoods: number[];
}

interface HarnessOutput extends Record<"lm_eval" | "transformers", string> {
  reference: Scores;
  servers: Scores[];
}

export default benchCommand(
  "harness",
  "Score a small task with lm-evaluation-harness (LATHE_PYTHON), on the server and on Transformers",
  "bench harness --out harness.json",
)
  .argument("[model]", "a checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .action(async (model: string, flags) => {
    await publish(flags, await benchHarness(model), ({ rows }) =>
      recordTable(rows.map((row) => ({
        "runtime": row.runtime,
        "accuracy": row.accuracy.toFixed(4),
        "word perplexity": row.word_perplexity.toFixed(4),
        "difference": formatPercent(row.perplexity_difference, 4),
        "of the worst ending": formatPercent(row.worst_ending_difference, 4),
      }))));
  });

async function benchHarness(model: string) {
  await using folder = await tempFolder();
  await writeTasks(folder.path);
  await using servers = new AsyncDisposableStack();
  const variants = await variantsToServe([], model, "f32");
  const urls = [];
  for (const { path } of variants) {
    urls.push(servers.use(await startServer([path, "--name", "scored", "--threads", "1"])).url);
  }
  const script = fileURLToPath(new URL("harness/score.py", import.meta.url));
  await outputOf(
    Deno.env.get("LATHE_PYTHON") ?? "python3",
    [script, (await openCheckpoint(model)).folder, folder.path, ...urls],
    "The Python of LATHE_PYTHON, which needs lm-eval[api,hf], could not score",
  );
  const { reference, servers: served, ...versions } = await readJson(
    join(folder.path, "scores.json"),
  ) as HarnessOutput;
  const rowOf = (runtime: string, { log_likelihoods, ...scores }: Scores) => ({
    runtime,
    ...scores,
    perplexity_difference: scores.word_perplexity / reference.word_perplexity - 1,
    worst_ending_difference: Math.max(
      ...log_likelihoods.map((value, at) => Math.abs(value / reference.log_likelihoods[at] - 1)),
    ),
  });
  const rows = served.map((scores, index) => rowOf(variants[index].runtime, scores));
  return {
    model,
    ...versions,
    questions: QUESTIONS,
    passages: PASSAGES,
    rows: [rowOf("transformers", reference), ...rows],
  };
}

/** One task asks which words follow a passage's start, and the other scores whole passages. */
async function writeTasks(folder: string): Promise<void> {
  const passages = defaultText("evaluation").split("\n\n", QUESTIONS + ENDINGS);
  const wordsOf = (index: number, from: number, count: number) =>
    passages[index].split(" ").slice(from, from + count).join(" ");
  const choice = Array.from({ length: QUESTIONS }, (_, index) => ({
    start: wordsOf(index, 0, START_WORDS),
    endings: Array.from(
      { length: ENDINGS },
      (_, other) => wordsOf(index + other, START_WORDS, ENDING_WORDS),
    ),
    right: 0,
  }));
  const text = passages.slice(0, PASSAGES).map((text) => ({ text }));
  for (const [name, rows] of Object.entries({ choice, text })) {
    const lines = rows.map((row) => JSON.stringify(row));
    await Deno.writeTextFile(join(folder, `${name}.jsonl`), lines.join("\n"));
  }
}
