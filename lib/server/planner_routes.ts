import { createRoute, OpenAPIHono, z } from "@hono/zod-openapi";
import type { Context } from "hono";
import { bodyLimit } from "hono/body-limit";
import { HTTPException } from "hono/http-exception";
import { InputError } from "../base/errors.ts";
import { withMeta } from "../planner/plan.ts";
import { currentPlanner, listGpus } from "../planner/planner.ts";
import { predict } from "../planner/predict.ts";
import { recommend } from "../planner/recommend.ts";
import {
  GPU_LISTING,
  invalidRequest,
  META,
  PREDICT_REQUEST,
  PREDICTION,
  RECOMMEND_REQUEST,
  RECOMMENDATION,
} from "../planner/schemas.ts";
import { LIMITS } from "./limits.ts";

const MAX_BATCH = 50;
const PREDICTED = PREDICTION.extend({ meta: META });

function json<Schema extends z.ZodType>(description: string, schema: Schema) {
  return { description, content: { "application/json": { schema } } };
}

function get<Answer extends z.ZodType>(path: string, summary: string, answer: Answer) {
  const responses = { 200: json(summary, answer) };
  return createRoute({ method: "get", path, summary, tags: ["GPU planner"], responses });
}

function post<Body extends z.ZodType, Answer extends z.ZodType>(
  path: string,
  summary: string,
  body: Body,
  answer: Answer,
) {
  return createRoute({
    method: "post",
    path,
    summary,
    tags: ["GPU planner"],
    middleware: bodyLimit({
      maxSize: LIMITS.bodyBytes,
      onError: (c) => c.json({ detail: `The body is over ${LIMITS.bodyBytes} bytes` }, 413),
    }),
    request: { body: { ...json("The workload", body), required: true } },
    responses: {
      200: json(summary, answer),
      422: json(
        "An invalid value, an unknown id or an unsupported precision",
        z.object({ detail: z.string() }),
      ),
    },
  });
}

/** The GPU Perf Prophet API, and more keys. It needs no language model. */
export function plannerRoutes(): OpenAPIHono {
  // Loaded now, so that the first request is as quick as the rest.
  currentPlanner();
  const app = new OpenAPIHono({
    defaultHook(result) {
      if (!result.success) throw invalidRequest(result.error);
    },
  });
  app.onError((error, c) => {
    if (error instanceof InputError) return c.json({ detail: error.message }, 422);
    if (error instanceof HTTPException && (error.status === 400 || error.status === 415)) {
      return c.json({ detail: "The body must be JSON, sent as application/json" }, 422);
    }
    throw error;
  });
  app.openapi(
    get("/gpus", "The GPUs that the planner knows", z.object({ gpus: z.array(GPU_LISTING) })),
    (c) => c.json({ gpus: listGpus(currentPlanner()) }, 200),
  );
  app.openapi(
    get("/models", "The models that the planner knows", z.object({ models: z.array(z.string()) })),
    (c) => c.json({ models: currentPlanner().models.map(({ name }) => name).sort() }, 200),
  );
  app.openapi(
    post("/predict", "Throughput and memory on one GPU", PREDICT_REQUEST, PREDICTED),
    (c) => {
      const planner = currentPlanner();
      return c.json(withMeta(planner, predict(planner, c.req.valid("json")), requestId(c)), 200);
    },
  );
  app.openapi(
    post(
      "/predict/batch",
      "Several predictions",
      z.array(PREDICT_REQUEST).max(MAX_BATCH),
      z.array(PREDICTED),
    ),
    (c) => {
      const [planner, id] = [currentPlanner(), requestId(c)];
      return c.json(
        c.req.valid("json").map((item) => withMeta(planner, predict(planner, item), id)),
        200,
      );
    },
  );
  app.openapi(
    post(
      "/recommend",
      "Every GPU, ranked",
      RECOMMEND_REQUEST,
      RECOMMENDATION.extend({ meta: META }),
    ),
    (c) => {
      const planner = currentPlanner();
      return c.json(withMeta(planner, recommend(planner, c.req.valid("json")), requestId(c)), 200);
    },
  );
  return app;
}

function requestId(c: Context): string {
  const id: string = c.get("requestId") ?? crypto.randomUUID();
  c.header("X-Request-ID", id);
  return id;
}
