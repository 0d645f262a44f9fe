// Reads and validates a route's JSON body, and describes the route in OpenAPI.
import { Buffer } from "node:buffer";
import type { OpenAPIHono } from "@hono/zod-openapi";
import type { Context } from "hono";
import { z } from "zod";
import { messageOf } from "../base/errors.ts";
import { parseExactJson } from "../base/exact_json.ts";
import { ApiError, cancelled, invalid } from "./errors.ts";
import { LIMITS } from "./limits.ts";
import { nameIgnored, screenFields } from "./unknown_fields.ts";

/** A longer body is still read to this length, or its sender would see a reset and not the 413. */
const DRAINED_BYTES = 64 * LIMITS.bodyBytes;

interface Route<Body extends z.ZodType, Answer extends z.ZodType> {
  method: "get" | "post" | "delete";
  path: string;
  summary: string;
  tag: string;
  body?: Body;
  /** A body that the route accepts. Without one, `/docs` makes one up of every field. */
  example?: z.input<Body>;
  /** Takes null for absent, ignores harmless fields that `body` lacks, and names them in a header. */
  lenient?: boolean;
  maxBodyBytes?: number;
  answer: Answer;
  /** Of the answer, if it is not JSON. */
  mediaType?: string;
  /** What each server-sent event holds, for a route that can stream. */
  event?: z.ZodType;
}

/** Adds a route, and describes it in the OpenAPI document by the schema that validates it. */
export function route<Body extends z.ZodType, Answer extends z.ZodType>(
  app: OpenAPIHono,
  spec: Route<Body, Answer>,
  handle: (
    c: Context,
    body: z.output<Body>,
  ) => Response | z.input<Answer> | Promise<Response | z.input<Answer>>,
): void {
  const { method, path, summary, body, answer, event, mediaType = "application/json" } = spec;
  const request = { "application/json": { schema: body!, example: spec.example } };
  const content = {
    [mediaType]: { schema: answer },
    ...event && { "text/event-stream": { schema: event } },
  };
  app.openAPIRegistry.registerPath({
    method,
    path,
    summary,
    tags: [spec.tag],
    request: body && { body: { required: true, content: request } },
    responses: { 200: { description: summary, content } },
  });
  app.on(method, path, async (c) => {
    const text = body && await readBody(c, spec.maxBodyBytes);
    let value = body && parseBody(text!);
    if (body && spec.lenient) {
      const exact = () => parseExactJson(text!, { keepSpelling: true });
      const { fields, ignored } = screenFields(body, value, exact);
      nameIgnored(c, ignored);
      value = fields;
    }
    const result = await handle(c, (body && validate(body, value)) as z.output<Body>);
    return result instanceof Response ? result : c.json(result as object);
  });
}

/** Any content type will do, as with `curl -d`: other sites' forms are stopped by their Origin. */
async function readBody(c: Context, maxBytes = LIMITS.bodyBytes): Promise<string> {
  const tooLarge = () =>
    new ApiError(413, "body_too_large", `The body is over the limit of ${maxBytes} bytes`);
  if (Number(c.req.header("content-length")) > DRAINED_BYTES) throw tooLarge();
  const chunks = [];
  let bytes = 0;
  try {
    // The socket's own stream is far cheaper than a web stream over it.
    for await (const chunk of c.env?.incoming ?? c.req.raw.body ?? []) {
      bytes += chunk.length;
      if (bytes <= maxBytes) chunks.push(chunk);
      else if (bytes > DRAINED_BYTES) break;
    }
  } catch {
    throw cancelled();
  }
  if (bytes > maxBytes) throw tooLarge();
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(Buffer.concat(chunks));
  } catch {
    throw new ApiError(400, "invalid_json", "The body is not UTF-8: send it in that encoding");
  }
}

function parseBody(text: string): unknown {
  let value: unknown;
  try {
    value = JSON.parse(text || "{}");
  } catch (error) {
    throw new ApiError(400, "invalid_json", `The body is not JSON: ${messageOf(error)}`);
  }
  if (nestsDeeper(value, LIMITS.nesting)) {
    throw invalid(`The body is nested too deep: the limit on depth is ${LIMITS.nesting} levels`);
  }
  return value;
}

function nestsDeeper(value: unknown, levels: number): boolean {
  if (typeof value !== "object" || !value) return false;
  return levels === 0 || Object.values(value).some((inner) => nestsDeeper(inner, levels - 1));
}

function validate<Value>(schema: z.ZodType<Value>, value: unknown): Value {
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  const [issue] = error.issues;
  const path = issue.code === "unrecognized_keys" ? [...issue.path, issue.keys[0]] : issue.path;
  const param = z.core.toDotPath(path) || undefined;
  throw invalid(`${param ?? "The body"}: ${issue.message}`, param);
}
