// Who may call: the API key, and the checks on Host and Origin.
import { Buffer } from "node:buffer";
import { createHash, timingSafeEqual } from "node:crypto";
import { isIP } from "node:net";
import type { Context, MiddlewareHandler } from "hono";
import { ApiError } from "./errors.ts";

/** People paste a client's base address into a browser too. */
export const CHAT_PAGES = ["/", "/v1", "/v1/"];
/** The chat page asks for the key itself. */
const UNGUARDED = ["/health", ...CHAT_PAGES];
/** For these, the browser asks for it. */
const GUARDED_PAGES = ["/docs", "/docs/", "/report"];

export interface Access {
  /** Each key is a client of its own, which shares nothing cached with the others. */
  apiKey?: string | readonly string[];
  /** Host names to answer to, besides localhost and IP addresses. `*` is any. */
  allowedHosts?: string[];
  /** Origins whose pages may call the server. `*` is any. */
  corsOrigins?: string[];
}

export function keysOf({ apiKey = [] }: Access): string[] {
  return [apiKey].flat();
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

export function requireKey(keys: readonly string[]): MiddlewareHandler {
  const expected = keys.map(hash);
  return async (c, next) => {
    const key = givenKeys(c).find((key) => expected.some((own) => timingSafeEqual(own, hash(key))));
    if (key === undefined && !UNGUARDED.includes(c.req.path)) {
      c.header(
        "WWW-Authenticate",
        GUARDED_PAGES.includes(c.req.path) ? 'Basic realm="Lathe"' : "Bearer",
      );
      throw new ApiError(
        401,
        "invalid_api_key",
        "Send the API key as Authorization: Bearer KEY, or as X-API-Key",
      );
    }
    await next();
  };
}

/**
 * For a request that changes what is on this machine's disk. With a key, the guard has checked that.
 * Without, neither a page that `--cors-origin` lets in nor a client behind a proxy will do.
 */
export function requireOwner(c: Context, { needsKey }: { needsKey: boolean }): void {
  // A call from within this process has no socket.
  const address = c.env?.incoming ? c.env.incoming.socket.remoteAddress ?? "" : "localhost";
  const host = c.req.header("host") ?? new URL(c.req.url).host;
  const origin = c.req.header("origin");
  const isLocal = isLoopback(address.replace(/^::ffff:/, "")) &&
    /^(localhost|[\d.]+|\[[\da-f:]+\])(:\d+)?$/i.test(host) &&
    (origin === undefined || URL.parse(origin)?.host === host.toLowerCase()) &&
    !["forwarded", "x-forwarded-for", "x-real-ip"].some((name) => c.req.header(name));
  if (needsKey || isLocal) return;
  const message = "Only a program on the server's own machine may do this, unless it has --api-key";
  throw new ApiError(403, "not_owner", message);
}

/**
 * Requests share what is cached only within one scope. Every key that a client gives counts,
 * checked or not, since a proxy in front may check keys, or add its own.
 */
export function cacheScope(c: Context, salt?: string | null): string {
  return hash(JSON.stringify([givenKeys(c), salt ?? null])).toString("base64url", 0, 18);
}

/** Basic authentication, with the key as the password, lets a browser open a page. */
function givenKeys(c: Context): string[] {
  const [, scheme, value] = /^(?:(bearer|basic) +)?(.*)$/i.exec(
    c.req.header("authorization") ?? "",
  )!;
  const key = scheme?.toLowerCase() === "basic"
    ? Buffer.from(value, "base64").toString().replace(/^[^:]*:/, "")
    : value;
  const keys = [key, c.req.header("x-api-key"), c.req.header("api-key")];
  return [...new Set(keys)].filter((key): key is string => !!key);
}

function hash(text: string): Buffer {
  return createHash("sha256").update(text).digest();
}
