// Sends an answer as it is made, no faster than its client reads it.
import type { Context } from "hono";
import type { Delta } from "../generate/protocol.ts";
import { ApiError, cancelled } from "./errors.ts";
import type { Exchange } from "./pool/exchange.ts";

/** Proxies and clients give up on a stream that is silent for long. */
const KEEP_ALIVE_MS = 3000;

const encoder = new TextEncoder();

export interface Framing {
  /** Default: server-sent events. */
  mediaType?: string;
  /** What says nothing, but breaks a silence. Default: a comment. */
  keepAlive?(): string | undefined;
}

/** How a route spells its stream. Each gives whole events, or an empty text. */
export interface StreamFormat extends Framing {
  start?: string;
  delta(delta: Delta): string;
  end?(): string;
  /** The status has been sent by now, so a failure is a last event. */
  failure(error: ApiError): string;
}

/** A server-sent event that has its type as its name. */
export function namedEvent(event: { type: string; [field: string]: unknown }): string {
  return `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`;
}

export function eventStream(c: Context, exchange: Exchange, format: StreamFormat): Response {
  async function* texts(): AsyncGenerator<string> {
    if (format.start) yield format.start;
    try {
      for await (const deltas of exchange) {
        const text = deltas.map(format.delta).join("");
        if (text) yield text;
      }
      if (format.end) yield format.end();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      yield format.failure(error);
    }
  }
  return textStream(c, texts(), format, () => exchange.end(cancelled()));
}

/** `cancel` is called if the client hangs up. */
export function textStream(
  c: Context,
  texts: AsyncIterator<string>,
  { mediaType = "text/event-stream; charset=utf-8", keepAlive }: Framing,
  cancel: () => void,
): Response {
  let open = true;
  let timer: ReturnType<typeof setInterval> | undefined;
  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const send = (text: string) => controller.enqueue(encoder.encode(text));
      timer = setInterval(() => send(keepAlive?.() ?? ": keep-alive\n\n"), KEEP_ALIVE_MS);
      const { done, value } = await texts.next().finally(() => clearInterval(timer));
      if (open && done) controller.close();
      else if (open) send(value);
    },
    cancel() {
      open = false;
      clearInterval(timer);
      cancel();
    },
  }, { highWaterMark: 0 });
  return c.body(body, 200, {
    "Content-Type": mediaType,
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",
  });
}
