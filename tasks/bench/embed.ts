import { setTimeout as sleep } from "node:timers/promises";
import { compileEmbedder, cosine } from "../../lib/embed/compile.ts";
import { loadEmbedder } from "../../lib/embed/embedder.ts";
import { findEmbedder } from "../../lib/embed/target.ts";
import { thisHost } from "../../lib/host/identity.ts";
import { mean, median } from "../../lib/math/stats.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import { defaultText } from "../../lib/model/corpus.ts";
import { loadLibrary } from "../../lib/runtimes/native/library.ts";
import { benchCommand, publish, wholeNumber } from "../cli.ts";
import { type Contender, inProcess, onnxRuntime, overHttp } from "./embed/contenders.ts";
import { llamaTool, startLlamaServer } from "./shared/llama_tools.ts";
import { startServer } from "./shared/serving_client.ts";

/** Each text has from half as many words to half as many again. */
const TESTS = {
  "8 clients, a short message each": { words: 12, texts: 128, clients: 8, batch: 1 },
  "1 client, 32 short messages a request": { words: 12, texts: 128, clients: 1, batch: 32 },
  "1 client, 16 passages a request": { words: 100, texts: 16, clients: 1, batch: 16 },
};
/** Longer than any side's threads spin. */
const PAUSE_MS = 60;
/** Until its JavaScript has been compiled, a server takes twice as long over a request. */
const WARMING_REQUESTS = 1000;

export default benchCommand(
  "embed",
  "Time an embedding model on Lathe's engine, beside llama-server (LLAMA_CPP_BIN) and ONNX Runtime",
  "bench embed sentence-transformers/all-MiniLM-L6-v2 --gguf q8_0.gguf --onnx model_quantized.onnx",
)
  .argument("<model>", "a sentence-transformers checkpoint that pools by the mean")
  .option("--gguf <file>", "the same model for llama-server")
  .option("--onnx <file>", "the same model for ONNX Runtime")
  .option("--rounds <n>", "turns that each side takes", wholeNumber(), 5)
  .option("--threads <n>", "for each side (default: all)", wholeNumber())
  .action(async (model: string, flags) => {
    const threads = flags.threads ?? thisHost().threads;
    await using running = new AsyncDisposableStack();
    const target = (await findEmbedder(model))!;
    const own = running.use(await loadEmbedder(target, { threads }));
    const exact = running.use(await loadEmbedder(await compileEmbedder(model, "f32"), { threads }));
    const server = running.use(await startServer([model, "--threads", `${threads}`]));
    const field: Contender[] = [
      { name: "Lathe, over HTTP", embed: overHttp(server.url) },
      { name: "Lathe, in process", embed: inProcess(own) },
    ];
    for (const flash_attention of flags.gguf && llamaTool("llama-server") ? [true, false] : []) {
      const peer = await startLlamaServer(flags.gguf, { threads, flash_attention }, {
        slots: 8,
        contextTokens: own.contextTokens,
      }, [llamaTool("llama-server")!, "--embeddings"]);
      const setting = `flash attention ${flash_attention ? "on" : "off"}`;
      field.push({ name: "llama-server", setting, embed: overHttp(running.use(peer).url) });
    }
    if (flags.onnx) field.push(...await onnxRuntime(flags.onnx, own, threads));

    await field[0].embed(Array(WARMING_REQUESTS).fill(""), { clients: 8, batch: 1 });
    const rows = [];
    for (const [test, load] of Object.entries(TESTS)) {
      const texts = textsOf(load);
      const reference = await inProcess(exact)(texts, load);
      const tokens = await Promise.all(texts.map((text) => own.tokenize(text)));
      const turns: (Contender & { cosines: number[]; speeds: number[] })[] = [];
      for (const contender of field) {
        const vectors = await contender.embed(texts, load);
        const cosines = vectors.map((vector, at) => cosine(vector, reference[at]));
        turns.push({ ...contender, cosines, speeds: [] });
      }
      for (let round = 0; round < flags.rounds; round++) {
        for (const { embed, speeds } of round % 2 ? turns.toReversed() : turns) {
          await sleep(PAUSE_MS);
          const startMs = performance.now();
          await embed(texts, load);
          speeds.push(1000 * texts.length / (performance.now() - startMs));
        }
      }
      const best = [...Map.groupBy(turns, ({ name }) => name).values()]
        .map((each) => each.sort((a, b) => median(b.speeds) - median(a.speeds))[0]);
      rows.push(...best.map(({ name, setting, speeds, cosines }) => ({
        test,
        mean_text_tokens: rounded(mean(tokens.map(({ length }) => length)), 3),
        contender: name,
        setting: setting ?? null,
        texts_per_s: rounded(median(speeds), 3),
        texts_per_s_range: [Math.min(...speeds), Math.max(...speeds)].map((s) => rounded(s, 3)),
        // By Lathe's side: the median over the rounds of its speed over this one's.
        lathe_times: Object.fromEntries(
          turns.slice(0, 2).map((lathe) => [
            lathe.name,
            rounded(median(speeds.map((speed, round) => lathe.speeds[round] / speed)), 3),
          ]),
        ),
        least_cosine: rounded(Math.min(...cosines), 4),
      })));
    }
    const { precision } = target;
    const about = { model, precision, threads, rounds: flags.rounds };
    await publish(
      flags,
      { ...about, vector_path: (await loadLibrary()).path, rows },
      ({ rows }) =>
        rows.map((row) =>
          `${row.test}: ${row.contender}${row.setting ? ` (${row.setting})` : ""}: ` +
          `${row.texts_per_s} texts/s, cosine to f32 at least ${row.least_cosine}`
        ).join("\n"),
    );
  });

function textsOf({ words, texts }: { words: number; texts: number }): string[] {
  const all = defaultText("evaluation").split(/\s+/);
  let end = 0;
  return Array.from(
    { length: texts },
    (_, index) => all.slice(end, end += Math.round(words * (0.5 + index * 7 % 11 / 10))).join(" "),
  );
}
