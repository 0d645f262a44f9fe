// What the core and an API's folder know of each other.
import type { OpenAPIHono } from "@hono/zod-openapi";
import type { z } from "zod";
import type { Result } from "../optimize/result.ts";
import type { ApiError } from "./errors.ts";
import type { Change } from "./pool/adapt_loop.ts";
import type { ModelPool } from "./pool/pool.ts";

/** What a server has to offer. */
export interface Served {
  pool: ModelPool;
  /** The result whose choice is being served. */
  result?: Result;
  /** What the served language models were made from, and their rivals in a search. */
  sources?: string[];
  /** What `--adapt` has done so far. */
  changes?: readonly Change[];
  /** Other machines can call, so a request may not name this one's folders. */
  exposed?: boolean;
  needsKey: boolean;
  /** Once it fires, new work is turned away. */
  draining?: AbortSignal;
}

/** How an API spells a refusal or a failure, also one of the guard's. */
export interface ErrorFormat {
  schema: z.ZodType;
  body(error: ApiError): object;
}

export interface Api {
  addRoutes(app: OpenAPIHono, served: Served): void;
  errors: ErrorFormat;
}
