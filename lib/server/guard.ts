// Who may call: the API key, and the checks on Host and Origin.
import { Buffer } from "node:buffer";
import { createHash, timingSafeEqual } from "node:crypto";
import { isIP } from "node:net";
import type { MiddlewareHandler } from "hono";
import { ApiError } from "./errors.ts";

export interface Access {
  apiKey?: string;
  /** Host names to answer to, besides localhost and IP addresses. `*` is any. */
  allowedHosts?: string[];
  /** Origins whose pages may call the server. `*` is any. */
  corsOrigins?: string[];
}

export function isLoopback(host: string): boolean {
  return /^(localhost|127(\.\d{1,3}){3}|\[?::1\]?)$/i.test(host);
}

/** A web page can reach a loopback port by its own origin, or by pointing its own name at it. */
export function checkCaller({ allowedHosts = [], corsOrigins = [] }: Access): MiddlewareHandler {
  const names = new Set(["localhost", ...allowedHosts.map((name) => name.toLowerCase())]);
  return async (c, next) => {
    const host = c.req.header("host") ?? new URL(c.req.url).host;
    const name = host.toLowerCase().replace(/:\d+$/, "").replace(/^\[(.*)\]$/, "$1");
    if (!isIP(name) && !names.has(name) && !names.has("*")) {
      const message = "This server does not answer to that Host: add it with --allow-host";
      throw new ApiError(403, "host_not_allowed", message);
    }
    const origin = c.req.header("origin");
    const allowed = origin === undefined || URL.parse(origin)?.host === host.toLowerCase() ||
      corsOrigins.includes(origin) || corsOrigins.includes("*");
    if (!allowed) {
      const message = "Pages of that Origin may not call this server: add it with --cors-origin";
      throw new ApiError(403, "origin_not_allowed", message);
    }
    await next();
  };
}

/** Basic authentication, with the key as the password, lets a browser open /docs. */
export function requireKey(apiKey: string): MiddlewareHandler {
  const hash = (key: string) => createHash("sha256").update(key).digest();
  const expected = hash(apiKey);
  return async (c, next) => {
    const [, scheme, value] = /^(bearer|basic) +(.*)$/i.exec(c.req.header("authorization") ?? "") ??
      [];
    const given = scheme?.toLowerCase() === "basic"
      ? Buffer.from(value, "base64").toString().replace(/^[^:]*:/, "")
      : value ?? c.req.header("x-api-key") ?? "";
    if (c.req.path !== "/health" && !timingSafeEqual(hash(given), expected)) {
      c.header("WWW-Authenticate", c.req.path === "/docs" ? 'Basic realm="Lathe"' : "Bearer");
      throw new ApiError(401, "invalid_api_key", "Send the API key as Authorization: Bearer KEY");
    }
    await next();
  };
}
