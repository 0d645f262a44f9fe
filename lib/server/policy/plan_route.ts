import { existsSync } from "node:fs";
import type { OpenAPIHono } from "@hono/zod-openapi";
import { z } from "zod";
import { NAME } from "../../base/options.ts";
import { userPath } from "../../base/paths.ts";
import { parseHubId } from "../../model/hub_id.ts";
import { HOST_PLAN, PLAN_FIELDS } from "../../planner/host_schemas.ts";
import { META, RECOMMENDATION } from "../../planner/schemas.ts";
import { hubTarget } from "../../runtimes/gguf/source.ts";
import type { Served } from "../api.ts";
import { invalid } from "../errors.ts";
import { route } from "../routing.ts";
import type { Aside } from "./aside.ts";

export function addPlanRoute(app: OpenAPIHono, { exposed }: Served, aside: Aside): void {
  route(app, {
    method: "post",
    path: "/plan",
    summary: "Whether this host carries some traffic, and the hosts or GPUs that it takes",
    tag: "Policy",
    body: z.strictObject({ ...PLAN_FIELDS, model_name: NAME }),
    example: { model_name: "llama3.1-405b", requests_per_s: 1 },
    answer: RECOMMENDATION.extend({ host: HOST_PLAN.nullable(), meta: META }),
  }, async (c, request) => {
    const { model_name: name } = request;
    const isName = parseHubId(name) || /^\w[\w.-]*$/.test(name);
    if (exposed && (!isName || existsSync(userPath(name)))) {
      throw invalid("Over the network, name a model by its Hub id or as choice", "model_name");
    }
    if (!existsSync(userPath(name)) && hubTarget(name)) {
      throw invalid("This route downloads no weights: name the model itself", "model_name");
    }
    return c.json(await aside.run("plan", request));
  });
}
