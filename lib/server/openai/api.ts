import type { OpenAPIHono } from "@hono/zod-openapi";
import { z } from "zod";
import type { Served } from "../api.ts";
import type { Offer } from "../pool/offer.ts";
import { route } from "../routing.ts";
import { addCompletionsRoutes } from "./completions_routes.ts";
import { addEmbeddingsRoute } from "./embeddings_route.ts";
import { addResponsesRoute } from "./responses_route.ts";
import { MODEL } from "./schemas.ts";

export function addOpenAiRoutes(app: OpenAPIHono, { pool }: Served): void {
  const created = Math.floor(Date.now() / 1000);
  const describe = ({ name, kind, runtime, precision }: Offer) => {
    const model = pool.loaded.find(({ offer }) => offer.name === name)?.model;
    return {
      id: name,
      object: "model" as const,
      created,
      owned_by: "lathe",
      kind,
      loaded: !!model?.info,
      ...model?.deployment.details ?? { runtime, precision },
      context_tokens: model?.info?.contextTokens ?? null,
    };
  };
  route(app, {
    method: "get",
    path: "/v1/models",
    summary: "The models that a request can name",
    tag: "OpenAI",
    answer: z.object({ object: z.literal("list"), data: z.array(MODEL) }),
  }, async () => ({ object: "list" as const, data: (await pool.list()).map(describe) }));
  app.get(
    "/v1/models/:name{.+}",
    async (c) => c.json(describe(await pool.find(c.req.param("name")))),
  );
  addCompletionsRoutes(app, pool);
  addResponsesRoute(app, pool);
  addEmbeddingsRoute(app, pool);
}
