import type { ContentfulStatusCode } from "hono/utils/http-status";

/** A failure with its place in OpenAI's error shape. */
export class ApiError extends Error {
  constructor(
    readonly status: ContentfulStatusCode,
    readonly code: string,
    message: string,
    readonly param: string | null = null,
  ) {
    super(message);
  }

  get body() {
    const { status, message, param, code } = this;
    const special: Record<number, string> = {
      401: "authentication_error",
      403: "permission_error",
      429: "rate_limit_error",
    };
    const type = special[status] ?? (status >= 500 ? "server_error" : "invalid_request_error");
    return { error: { message, type, param, code } };
  }
}

export function invalid(message: string, param?: string): ApiError {
  return new ApiError(400, "invalid_value", message, param);
}

/** 499 is nginx's status for a client that left. Only the log sees it. */
export function cancelled(): ApiError {
  return new ApiError(499 as ContentfulStatusCode, "cancelled", "The client closed the request");
}
