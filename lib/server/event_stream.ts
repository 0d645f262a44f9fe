// Sends a generation as server-sent events, no faster than its client reads them.
import type { Context } from "hono";
import type { Delta } from "../generate/protocol.ts";
import { ApiError, cancelled } from "./errors.ts";
import type { Exchange } from "./pool/exchange.ts";

const encoder = new TextEncoder();

/** How a route spells its stream. Each gives whole events, or an empty text. */
export interface StreamFormat {
  start?: string;
  delta(delta: Delta): string;
  end(): string;
  /** The status has been sent by now, so a failure is a last event. */
  failure(error: ApiError): string;
}

export function eventStream(c: Context, exchange: Exchange, format: StreamFormat): Response {
  async function* texts(): AsyncGenerator<string> {
    if (format.start) yield format.start;
    try {
      for await (const deltas of exchange) {
        const text = deltas.map(format.delta).join("");
        if (text) yield text;
      }
      yield format.end();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      yield format.failure(error);
    }
  }
  const source = texts();
  let open = true;
  const events = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const { done, value } = await source.next();
      if (open && done) controller.close();
      else if (open) controller.enqueue(encoder.encode(value));
    },
    cancel() {
      open = false;
      exchange.end(cancelled());
    },
  }, { highWaterMark: 0 });
  return c.body(events, 200, {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",
  });
}
