import type { OpenAPIHono } from "@hono/zod-openapi";
import type { Served } from "../api.ts";
import { Aside } from "./aside.ts";
import { addPlanRoute } from "./plan_route.ts";
import { plannerRoutes } from "./planner_routes.ts";
import { addPolicyRoutes } from "./policy_routes.ts";

export function addPolicyAndPlannerRoutes(app: OpenAPIHono, served: Served): void {
  const aside = new Aside();
  addPolicyRoutes(app, served, aside);
  addPlanRoute(app, served, aside);
  app.route("/", plannerRoutes());
}
