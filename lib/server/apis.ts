// The table of APIs. No other file outside an API's folder imports from it.
import { addAnthropicRoutes } from "./anthropic/api.ts";
import { ANTHROPIC_ERRORS } from "./anthropic/errors.ts";
import type { Api, ErrorFormat } from "./api.ts";
import { addInferRoute } from "./infer/api.ts";
import { addOllamaRoutes } from "./ollama/api.ts";
import { OLLAMA_ERRORS } from "./ollama/errors.ts";
import { addOpenAiRoutes } from "./openai/api.ts";
import { OPENAI_ERRORS } from "./openai/errors.ts";
import { addPolicyAndPlannerRoutes } from "./policy/api.ts";
import { addRerankRoutes } from "./rerank/api.ts";
import { addStatusRoutes } from "./status_routes.ts";
import { addWebRoutes } from "./web/api.ts";

/** For a path that no API has. Lathe's own routes answer like this too. */
export const USUAL_ERRORS: ErrorFormat = OPENAI_ERRORS;

export const APIS: Api[] = [
  { addRoutes: addOpenAiRoutes, errors: OPENAI_ERRORS },
  { addRoutes: addRerankRoutes, errors: USUAL_ERRORS },
  { addRoutes: addAnthropicRoutes, errors: ANTHROPIC_ERRORS },
  { addRoutes: addOllamaRoutes, errors: OLLAMA_ERRORS },
  { addRoutes: addInferRoute, errors: USUAL_ERRORS },
  { addRoutes: addPolicyAndPlannerRoutes, errors: USUAL_ERRORS },
  { addRoutes: addStatusRoutes, errors: USUAL_ERRORS },
  { addRoutes: addWebRoutes, errors: USUAL_ERRORS },
];
