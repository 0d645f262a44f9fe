import { z } from "zod";
import type { ErrorFormat } from "../api.ts";
import type { ApiError } from "../errors.ts";

const TYPES: Record<number, string> = {
  401: "authentication_error",
  403: "permission_error",
  429: "rate_limit_error",
};

export function errorOf({ status, message, param, code }: ApiError) {
  const type = TYPES[status] ?? (status >= 500 ? "server_error" : "invalid_request_error");
  return { message, type, param, code };
}

export const OPENAI_ERRORS: ErrorFormat = {
  schema: z.object({
    error: z.object({
      message: z.string(),
      type: z.string(),
      param: z.string().nullable(),
      code: z.string(),
    }),
  }).meta({ id: "Error" }),
  body: (error) => ({ error: errorOf(error) }),
};
