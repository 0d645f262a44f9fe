import type { OpenAPIHono } from "@hono/zod-openapi";
import { z } from "zod";
import type { Served } from "../api.ts";
import { findModel } from "../pool/find_model.ts";
import type { ServedModel } from "../pool/served_model.ts";
import { route } from "../routing.ts";
import { addCompletionsRoutes } from "./completions_routes.ts";
import { addEmbeddingsRoute } from "./embeddings_route.ts";
import { addResponsesRoute } from "./responses_route.ts";
import { MODEL } from "./schemas.ts";

export function addOpenAiRoutes(app: OpenAPIHono, { models }: Served): void {
  const created = Math.floor(Date.now() / 1000);
  const describe = ({ options, deployment, info }: ServedModel) => ({
    id: options.name,
    object: "model" as const,
    created,
    owned_by: "lathe",
    ...deployment.details,
    context_tokens: info?.contextTokens ?? null,
  });
  route(app, {
    method: "get",
    path: "/v1/models",
    summary: "The loaded models",
    tag: "OpenAI",
    answer: z.object({ object: z.literal("list"), data: z.array(MODEL) }),
  }, () => ({ object: "list" as const, data: models.map(describe) }));
  app.get(
    "/v1/models/:name{.+}",
    (c) => c.json(describe(findModel(models, c.req.param("name"), "any"))),
  );
  addCompletionsRoutes(app, models);
  addResponsesRoute(app, models);
  addEmbeddingsRoute(app, models);
}
