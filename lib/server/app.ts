import { OpenAPIHono } from "@hono/zod-openapi";
import { cors } from "hono/cors";
import { requestId } from "hono/request-id";
import { routePath } from "hono/route";
import { InputError, messageOf } from "../base/errors.ts";
import { Refusal } from "../generate/protocol.ts";
import type { ErrorFormat, Served } from "./api.ts";
import { APIS, USUAL_ERRORS } from "./apis.ts";
import { ApiError, invalid } from "./errors.ts";
import { garbageLimiter } from "./garbage.ts";
import { type Access, checkCaller, keysOf, requireKey } from "./guard.ts";
import { shuttingDown } from "./pool/served_model.ts";

/** Monitors ask for these all day, and would bury everything else. */
const UNLOGGED = ["/health", "/metrics"];
const LOGGED_PATH_CHARACTERS = 200;

/** Takes one structured entry. No entry holds a prompt, an answer or a key. */
export type Log = (event: string, fields: Record<string, unknown>) => void;

export interface AppOptions extends Access, Omit<Served, "needsKey"> {
  log?: Log;
}

export function createApp(options: AppOptions): OpenAPIHono {
  const { pool, corsOrigins = [], log = () => {} } = options;
  const keys = keysOf(options);
  const app = new OpenAPIHono();

  if (pool.memoryLimited) {
    const limitGarbage = garbageLimiter();
    pool.watch((model) => model.on("report", limitGarbage));
    app.use((_, next) => (limitGarbage(), next()));
  }
  app.use(requestId({ headerName: "X-Request-ID", limitLength: 64 }));
  app.use(async (c, next) => {
    const startMs = performance.now();
    await next();
    if (UNLOGGED.includes(c.req.path) && c.res.status !== 403) return;
    log("request", {
      id: c.get("requestId"),
      method: c.req.method,
      route: routePath(c, -1),
      path: c.res.status === 404 ? c.req.path.slice(0, LOGGED_PATH_CHARACTERS) : undefined,
      status: c.res.status,
      code: c.error instanceof ApiError ? c.error.code : undefined,
      ms: Math.round(performance.now() - startMs),
    });
  });
  app.use(checkCaller(options));
  if (corsOrigins.length) {
    const origin = corsOrigins.includes("*") ? "*" : corsOrigins;
    app.use(
      cors({
        origin,
        exposeHeaders: [
          "X-Request-ID",
          "Request-Id",
          "X-Cache",
          "X-Dropped-Messages",
          "X-Ignored-Fields",
          "X-Unenforced",
          "Retry-After",
        ],
      }),
    );
  }
  if (keys.length) app.use(requireKey(keys));
  app.use(async (c, next) => {
    if (options.draining?.aborted && c.req.method === "POST") throw shuttingDown();
    await next();
  });
  app.use(pool.middleware);

  const errorFormats = new Map<string, ErrorFormat>();
  for (const { addRoutes, errors } of APIS) {
    const [routes, definitions] = [app.routes.length, app.openAPIRegistry.definitions.length];
    addRoutes(app, { ...options, needsKey: keys.length > 0 });
    for (const { path } of app.routes.slice(routes)) errorFormats.set(path, errors);
    const content = { "application/json": { schema: errors.schema } };
    for (const each of app.openAPIRegistry.definitions.slice(definitions)) {
      if (each.type !== "route") continue;
      each.route.responses.default = { description: "A refusal or a failure", content };
    }
  }

  const notFound = new ApiError(404, "not_found", "No such route: see /docs");
  app.notFound((c) => c.json(USUAL_ERRORS.body(notFound), 404));
  app.onError((cause, c) => {
    const error = cause instanceof ApiError
      ? cause
      : cause instanceof Refusal
      ? new ApiError(400, cause.code, cause.message, cause.param)
      : cause instanceof InputError
      ? invalid(cause.message)
      : new ApiError(500, "internal_error", messageOf(cause));
    // The message is left out, since it may quote the request.
    if (error.code === "internal_error") log("error", { at: cause.stack?.match(/ at (.*)/)?.[1] });
    if (error.status === 429 || error.status === 503) c.header("Retry-After", "1");
    return c.json((errorFormats.get(routePath(c, -1)) ?? USUAL_ERRORS).body(error), error.status);
  });
  pool.watch((model) =>
    model.on("crash", (cause) => log("engine_crashed", { model: model.options.name, cause }))
  );
  pool.on("load", ({ options }) => log("loading", { model: options.name }));
  pool.on("unload", ({ options }) => log("unloaded", { model: options.name }));
  return app;
}
