import type { OpenAPIHono } from "@hono/zod-openapi";
import { z } from "zod";
import type { Served } from "../api.ts";
import { ApiError } from "../errors.ts";
import { route } from "../routing.ts";
import { addEmbedRoutes } from "./embed_routes.ts";
import { addGenerateRoutes } from "./generate_routes.ts";
import { addModelRoutes } from "./model_routes.ts";
import { addStoreRoutes } from "./store_routes.ts";

/** The release of Ollama whose API these routes follow. Clients choose features by it. */
const API_VERSION = "0.33.0";

export function addOllamaRoutes(app: OpenAPIHono, served: Served): void {
  addGenerateRoutes(app, served.pool);
  addEmbedRoutes(app, served.pool);
  addModelRoutes(app, served.pool);
  addStoreRoutes(app, served);
  route(app, {
    method: "get",
    path: "/api/version",
    summary: "The release of Ollama whose API this follows. /version has Lathe's own",
    tag: "Ollama",
    answer: z.object({ version: z.string() }),
  }, () => ({ version: API_VERSION }));
  app.all("/api/:name{create|copy|push|blobs/.*}", () => {
    const message = "Lathe does not create, copy or push models over HTTP: see lathe models --help";
    throw new ApiError(404, "not_found", message);
  });
}
