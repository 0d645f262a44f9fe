// Puts an app on a port. It uses node:http, because Deno.serve misses the hang-up of any client
// whose body did not arrive in one piece with its headers.
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { InputError, messageOf } from "../base/errors.ts";
import { LIMITS } from "./limits.ts";

/** Longer than clients and proxies keep an idle connection, so that they are the ones to close it. */
const KEEP_ALIVE_MS = 125_000;
const CLOSE_POLL_MS = 20;

export interface Listener extends AsyncDisposable {
  url: string;
}

let overrideGlobalObjects = false;

/**
 * Lets the HTTP library put its own `Request` and `Response` in the globals' place. They answer with
 * no web stream in between. Only for a process that is Lathe's alone.
 */
export function useLightResponses(): void {
  overrideGlobalObjects = true;
}

/** Disposal waits for the answers that are under way. */
export async function listen(
  handle: (request: Request, env: object) => unknown,
  { host, port, stallMs = LIMITS.stallMs }: { host: string; port: number; stallMs?: number },
): Promise<Listener> {
  const answer = getRequestListener(handle, { overrideGlobalObjects });
  let underWay = 0;
  const server = createServer({ keepAliveTimeout: KEEP_ALIVE_MS }, (request, response) => {
    underWay++;
    response.once("close", () => underWay--);
    // Silence is no fault while the answer is being made, only while it waits to be read.
    response.setTimeout(stallMs, () => request.socket.writableLength && response.destroy());
    answer(request, response);
  });
  try {
    await once(server.listen(port, host.replace(/^\[(.*)\]$/, "$1")), "listening");
  } catch (error) {
    const inUse = (error as NodeJS.ErrnoException).code === "EADDRINUSE";
    const cause = inUse ? "it is in use; choose another with --port" : messageOf(error);
    throw new InputError(`Cannot listen on port ${port} of ${host}: ${cause}`);
  }
  const { address, port: bound } = server.address() as AddressInfo;
  return {
    url: `http://${address.includes(":") ? `[${address}]` : address}:${bound}`,
    async [Symbol.asyncDispose]() {
      // `close` waits for a connection that falls idle later, and for one that never sent a request.
      const timer = setInterval(
        () => underWay ? server.closeIdleConnections() : server.closeAllConnections(),
        CLOSE_POLL_MS,
      );
      await new Promise((resolve) => server.close(resolve));
      clearInterval(timer);
    },
  };
}
