import { existsSync } from "node:fs";
import type { OpenAPIHono } from "@hono/zod-openapi";
import { z } from "zod";
import { userPath } from "../../base/paths.ts";
import { knownHost } from "../../host/profile.ts";
import { parseHubId } from "../../model/hub_id.ts";
import { lastChoice, type StoredResult } from "../../optimize/choice.ts";
import { OPTIONS } from "../../optimize/options.ts";
import type { Served } from "../api.ts";
import { invalid } from "../errors.ts";
import { route } from "../routing.ts";
import type { Aside } from "./aside.ts";

const tag = "Policy";
const OBJECT = z.looseObject({});
const VARIANT = z.looseObject({
  model: z.string(),
  runtime: z.string(),
  precision: z.string(),
  prune: z.number(),
  threads: z.int(),
  basis: z.enum(["measured", "predicted"]),
});
const RESULT = z.looseObject({
  choice: VARIANT.nullable(),
  baseline: VARIANT.nullable(),
  frontier: z.array(VARIANT),
  provenance: OBJECT,
});

export function addPolicyRoutes(app: OpenAPIHono, { pool, ...source }: Served, aside: Aside): void {
  let profile: Promise<object> | undefined;
  route(app, {
    method: "get",
    path: "/profile",
    summary: "This host: what it may use, and how fast it is",
    tag,
    answer: z.looseObject({ threads: z.int(), memory_bytes: z.number() }),
  }, async (c) => c.json(await (profile ??= knownHost().finally(() => profile = undefined))));

  route(app, {
    method: "get",
    path: "/policy",
    summary: "The choice, its frontier and provenance, what is served now, and what changed",
    tag,
    answer: RESULT.extend({
      serving: z.array(OBJECT),
      adapting: z.boolean(),
      changes: z.array(
        z.object({ time: z.string(), from: OBJECT, to: OBJECT, reason: z.string() }),
      ),
    }),
  }, async (c) => {
    const result = source.result ?? await lastChoice();
    return c.json({
      ...result ? marked(result) : {
        choice: null,
        baseline: null,
        frontier: [],
        provenance: (await (await import("../../policy/predictor.ts")).loadPredictor()).provenance,
      },
      serving: pool.loaded.map(({ model: { options, deployment } }) => ({
        name: options.name,
        ...deployment.details,
      })),
      adapting: source.changes !== undefined,
      changes: source.changes ?? [],
    });
  });

  route(app, {
    method: "post",
    path: "/policy/recommend",
    summary: "What optimize would choose, from predictions and stored measurements alone",
    tag,
    body: OPTIONS,
    example: { max_memory: "2GiB" },
    answer: RESULT.extend({ infeasibility: OBJECT.nullable() }),
  }, async (c, options) => {
    const names = [...options.models ?? [], ...options.model ? [options.model] : []];
    if (!names.length && source.sources) {
      if (!source.sources.length) {
        throw invalid("Name a model: the server was started with no general one", "model");
      }
      options.models = source.sources;
      // `GET /policy` shows a choice's paths already. Any other folder stays private.
      if (!source.result) names.push(...source.sources);
    }
    if (source.exposed && names.some((name) => !parseHubId(name) || existsSync(userPath(name)))) {
      throw invalid("Over the network, name models by their Hub ids", "models");
    }
    return c.json(marked(await aside.run("recommend", options)));
  });
}

/** Without the user's prompts, answers and teacher, which are not for whoever can call the server. */
function marked({ task: _, ...result }: StoredResult) {
  const mark = (outcome: StoredResult["baseline"]) => ({
    ...outcome,
    basis: outcome.measured ? "measured" : "predicted",
  });
  return {
    ...result,
    teaching: undefined,
    choice: result.choice && mark(result.choice),
    baseline: mark(result.baseline),
    frontier: result.frontier.map(mark),
    variants: result.variants.map(mark),
  };
}
