import type { OpenAPIHono } from "@hono/zod-openapi";
import type { Served } from "../api.ts";
import { plannerRoutes } from "./planner_routes.ts";
import { addPolicyRoutes } from "./policy_routes.ts";

export function addPolicyAndPlannerRoutes(app: OpenAPIHono, served: Served): void {
  addPolicyRoutes(app, served);
  app.route("/", plannerRoutes());
}
