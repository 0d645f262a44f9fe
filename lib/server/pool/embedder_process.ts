// The program that runs one embedding model.
import { loadEmbedder } from "../../embed/embedder.ts";
import { EmbeddingQueue } from "../../embed/queue.ts";
import type { EmbedderSpec } from "./messages.ts";
import { runQueue } from "./queue_program.ts";

await runQueue(async ({ target, settings }: EmbedderSpec, { report, crash }) => {
  const embedder = await loadEmbedder(target, settings);
  // The first pass allocates, which no request should pay for.
  await embedder.encode([{ tokens: [0] }]);
  const queue = new EmbeddingQueue(embedder, {
    report(events, waiting) {
      const prompt_tokens = events.reduce((sum, [, e]) => sum + ("tokens" in e ? e.tokens : 0), 0);
      const untimed = { steps: [], firstTokenMs: [], interTokenMs: [] };
      report({ events, ...untimed, counts: { prompt_tokens }, running: 0, waiting });
    },
    crash,
  });
  return { queue, contextTokens: embedder.contextTokens, hasChatTemplate: false };
});
