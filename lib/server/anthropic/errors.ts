import { z } from "zod";
import type { ErrorFormat } from "../api.ts";
import type { ApiError } from "../errors.ts";

const TYPES: Record<number, string> = {
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  408: "timeout_error",
  413: "request_too_large",
  429: "rate_limit_error",
  503: "overloaded_error",
};

export function errorEvent({ status, message }: ApiError) {
  const type = TYPES[status] ?? (status >= 500 ? "api_error" : "invalid_request_error");
  return { type: "error", error: { type, message }, request_id: null };
}

export const ANTHROPIC_ERRORS: ErrorFormat = {
  schema: z.object({
    type: z.literal("error"),
    error: z.object({ type: z.string(), message: z.string() }),
    request_id: z.null(),
  }).meta({ id: "AnthropicError" }),
  body: errorEvent,
};
