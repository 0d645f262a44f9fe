import type { ContentfulStatusCode } from "hono/utils/http-status";

/** A refusal or a failure. `param` is the field at fault. Each API spells it in its own way. */
export class ApiError extends Error {
  constructor(
    readonly status: ContentfulStatusCode,
    readonly code: string,
    message: string,
    readonly param: string | null = null,
  ) {
    super(message);
  }
}

export function invalid(message: string, param?: string): ApiError {
  return new ApiError(400, "invalid_value", message, param);
}

/** 499 is nginx's status for a client that left. Only the log sees it. */
export function cancelled(): ApiError {
  return new ApiError(499 as ContentfulStatusCode, "cancelled", "The client closed the request");
}
