import type { OpenAPIHono } from "@hono/zod-openapi";
import { z } from "zod";
import manifest from "../../package.json" with { type: "json" };
import type { Served } from "./api.ts";
import { DISPATCH, DispatchStats } from "./dispatch.ts";
import { Metrics } from "./metrics.ts";
import { route } from "./routing.ts";

const tag = "Status";

export function addStatusRoutes(app: OpenAPIHono, { pool, draining }: Served): void {
  const metrics = new Metrics(pool);
  route(app, {
    method: "get",
    path: "/health",
    summary:
      "200 once every model that the server was started with is warm, and 503 before that or while draining",
    tag,
    answer: z.object({ status: z.enum(["ok", "loading", "draining"]), model_loaded: z.boolean() }),
  }, (c) => {
    const loaded = pool.pinned.every(({ info }) => info);
    const status = draining?.aborted ? "draining" : loaded ? "ok" : "loading";
    return c.json(
      { status, model_loaded: loaded && pool.loaded.some(({ model }) => model.info) },
      status === "ok" ? 200 : 503,
    );
  });
  route(app, {
    method: "get",
    path: "/version",
    summary: "The versions of Lathe, Deno and the GPU planner's data",
    tag,
    answer: z.looseObject({ version: z.string(), deno: z.string() }),
  }, async () => {
    const { currentPlanner } = await import("../planner/planner.ts");
    return { version: manifest.version, deno: Deno.version.deno, ...currentPlanner().version };
  });
  route(app, {
    method: "get",
    path: "/metrics",
    summary: "Prometheus metrics",
    tag,
    answer: z.string(),
    mediaType: "text/plain",
  }, async (c) => {
    const { registry } = metrics;
    return c.body(await registry.metrics(), 200, { "Content-Type": registry.contentType });
  });
  route(app, {
    method: "get",
    path: "/metrics/dispatch",
    summary: "The times of forward passes, by device",
    tag,
    answer: DISPATCH,
  }, () => metrics.dispatch.summary());
  route(app, {
    method: "post",
    path: "/metrics/dispatch/reset",
    summary: "Starts the dispatch figures afresh. Prometheus's counters go on",
    tag,
    answer: DISPATCH,
  }, () => (metrics.dispatch = new DispatchStats()).summary());
}
