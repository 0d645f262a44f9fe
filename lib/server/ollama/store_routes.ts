// The routes that change which models this machine has.
import type { OpenAPIHono } from "@hono/zod-openapi";
import { z } from "zod";
import { messageOf } from "../../base/errors.ts";
import { named } from "../../store/names.ts";
import type { Served } from "../api.ts";
import { invalid } from "../errors.ts";
import { textStream } from "../event_stream.ts";
import { requireOwner } from "../guard.ts";
import { route } from "../routing.ts";
import { NAMED_MODEL } from "./model_routes.ts";
import { line, NDJSON } from "./wire.ts";

const PROGRESS = z.object({
  status: z.string(),
  digest: z.string().optional(),
  total: z.int().optional(),
  completed: z.int().optional(),
});
const SUCCESS = { status: "success" };
const tag = "Ollama";

export function addStoreRoutes(app: OpenAPIHono, served: Served): void {
  const { pool } = served;
  const example = { model: pool.exampleName() };
  route(app, {
    method: "post",
    path: "/api/pull",
    summary: "Download a model. A stream has such an object on each line",
    tag,
    body: NAMED_MODEL.extend({ stream: z.boolean().optional().describe("Default true") }),
    example: { ...example, stream: false },
    lenient: true,
    answer: PROGRESS,
  }, async (c, body) => {
    requireOwner(c, served);
    const name = nameIn(body);
    // Programs pull their model each time that they start.
    if (!pool.onDemand && named(await pool.list(), name)) return SUCCESS;
    const hungUp = new AbortController();
    const signal = AbortSignal.any([c.req.raw.signal, hungUp.signal]);
    /** For each file, only the latest progress waits for the client. */
    const unsent = new Map<string, z.infer<typeof PROGRESS>>();
    let news = Promise.withResolvers<false>();
    const pulled = pool.pull(name, {
      signal,
      onProgress({ file, digest, doneBytes: completed, totalBytes: total }) {
        // Ollama's command line cuts that prefix off, and shows the next twelve digits.
        const sum = digest.replace(/^(sha256:)?/, "sha256:");
        unsent.set(file, { status: `pulling ${file}`, digest: sum, total, completed });
        news.resolve(false);
      },
    }).then(() => true);
    if (body.stream === false) return await pulled.then(() => SUCCESS);
    // A failure before the first bytes still gets its status.
    await Promise.race([pulled, news.promise]);
    let last = line({ status: "pulling manifest" });
    async function* lines(): AsyncGenerator<string> {
      yield last;
      try {
        for (let isDone = false; !isDone;) {
          isDone = await Promise.race([pulled, news.promise]);
          news = Promise.withResolvers();
          for (const [file, progress] of unsent) {
            unsent.delete(file);
            yield last = line(progress);
          }
        }
        yield line(SUCCESS);
      } catch (error) {
        yield line({ error: messageOf(error) });
      }
    }
    return textStream(
      c,
      lines(),
      { mediaType: NDJSON, keepAlive: () => last },
      () => hungUp.abort(),
    );
  });

  route(app, {
    method: "delete",
    path: "/api/delete",
    summary: "Delete a model from this machine",
    tag,
    body: NAMED_MODEL,
    example,
    lenient: true,
    answer: PROGRESS,
  }, async (c, body) => {
    requireOwner(c, served);
    await pool.remove(nameIn(body));
    return SUCCESS;
  });
}

function nameIn({ model, name }: z.infer<typeof NAMED_MODEL>): string {
  if (!model && !name) throw invalid("model is required", "model");
  return model || name!;
}
