import { OpenAPIHono, z } from "@hono/zod-openapi";
import { bodyLimit } from "hono/body-limit";
import { HTTPException } from "hono/http-exception";
import { InputError } from "../../base/errors.ts";
import { GPU_LISTING, invalidRequest, META, PREDICT_REQUEST } from "../../planner/schemas.ts";
import { PREDICTION, RECOMMEND_REQUEST, RECOMMENDATION } from "../../planner/schemas.ts";
import { LIMITS } from "../limits.ts";

const BATCH = z.array(PREDICT_REQUEST).max(50);
const PREDICTED = PREDICTION.extend({ meta: META });
const RANKED = RECOMMENDATION.extend({ meta: META });
const REFUSAL = json(
  "An invalid value, an unknown id or an unsupported precision",
  z.object({ detail: z.string() }),
);
const EXAMPLE = { model_name: "llama2-70b", gpu_id: "h200_sxm" };
const tags = ["GPU planner"];

/** Loaded by the first request, since most servers never get one. */
const loadAnswers = () => import("./planner_answers.ts");
type Answers = Awaited<ReturnType<typeof loadAnswers>>;

function json(description: string, schema: z.ZodType, example?: unknown) {
  return { description, content: { "application/json": { schema, example } } };
}

/** The GPU Perf Prophet API, and more keys. It needs no language model. */
export function plannerRoutes(): OpenAPIHono {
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
  const list = (key: "gpus" | "models", summary: string, item: z.ZodType) => {
    const responses = { 200: json(summary, z.object({ [key]: z.array(item) })) };
    const spec = { method: "get", path: `/${key}`, summary, tags, responses } as const;
    app.openapi(spec, async (c) => c.json({ [key]: (await loadAnswers())[key]() }, 200));
  };
  const post = <Body>(
    [path, summary]: string[],
    [body, answer, example]: [z.ZodType<Body>, z.ZodType, object],
    handle: (answers: Answers, body: Body, requestId: string) => object,
  ) =>
    app.openapi({
      method: "post",
      path,
      summary,
      tags,
      middleware: bodyLimit({
        maxSize: LIMITS.bodyBytes,
        onError: (c) => c.json({ detail: `The body is over ${LIMITS.bodyBytes} bytes` }, 413),
      }),
      request: { body: { ...json("The workload", body, example), required: true } },
      responses: { 200: json(summary, answer), 422: REFUSAL },
    }, async (c) => {
      const id: string = c.get("requestId") ?? crypto.randomUUID();
      c.header("X-Request-ID", id);
      return c.json(handle(await loadAnswers(), c.req.valid("json") as Body, id), 200);
    });

  list("gpus", "The GPUs that the planner knows", GPU_LISTING);
  list("models", "The models that the planner knows", z.string());
  post(
    ["/predict", "Throughput and memory on one GPU"],
    [PREDICT_REQUEST, PREDICTED, EXAMPLE],
    ({ prediction }, body, id) => prediction(body, id),
  );
  post(
    ["/predict/batch", "Several predictions"],
    [BATCH, z.array(PREDICTED), [EXAMPLE]],
    ({ prediction }, batch, id) => batch.map((body) => prediction(body, id)),
  );
  post(
    ["/recommend", "Every GPU, ranked"],
    [RECOMMEND_REQUEST, RANKED, { model_name: EXAMPLE.model_name }],
    ({ recommendation }, body, id) => recommendation(body, id),
  );
  return app;
}
