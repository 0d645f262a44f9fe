import {
  jetstream,
  JetStreamApiError,
  type JetStreamClient,
  type JetStreamManager,
  jetstreamManager,
} from "@nats-io/jetstream";
import * as nats from "@nats-io/transport-node";
import { isIP } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { InputError, messageOf } from "../base/errors.ts";
import { readText } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import { note } from "../base/progress.ts";
import { type Address, type FleetAccess, parseAddress, redact } from "./address.ts";

const CONNECT_TIMEOUT_MS = 5000;
const RETRY_MS = 250;
const MAX_PEM_BYTES = 2 ** 22;
/** JetStream's code for a cluster that is between leaders. */
const UNAVAILABLE = 10008;

// The client takes its listeners off a socket that it gives up, though the server's reset may still
// be on its way. That would end the process, possibly after the connection itself has ended.
addEventListener("error", (event) => {
  if (event.error?.code === "ECONNRESET") event.preventDefault();
});

/** A connection to NATS that outlives restarts of the server. Take it with `await using`. */
export class Connection implements AsyncDisposable {
  readonly js: JetStreamClient;
  connected = true;
  reconnectedMs = 0;
  /** Ends the attempts under way, whose replies a lost server will never send. */
  #interrupts = new Set<(error: Error) => void>();
  #fault?: Error;

  private constructor(
    readonly nc: nats.NatsConnection,
    readonly manager: JetStreamManager,
    private address: Address,
    private patienceS: number,
  ) {
    this.js = jetstream(nc);
    this.#watch();
    nc.closed().then((error) => this.#fail(error ?? new Error("the connection was closed")));
  }

  /** @param patienceS How long a server that was reached once may stay away. */
  static async open(access: FleetAccess, patienceS: number): Promise<Connection> {
    const address = parseAddress(access.url);
    const options = await connectionOptions(access, address);
    // A client that may reconnect waits out its timeout when the server hangs up, and hides why.
    await (await dial({ ...options, reconnect: false }, address)).close();
    const nc = await dial(options, address);
    if (!nc.info?.jetstream) {
      await nc.close();
      throw new InputError(`${nameOf(address)} has JetStream off: start it with --jetstream`);
    }
    return new Connection(nc, await jetstreamManager(nc, { checkAPI: false }), address, patienceS);
  }

  /** Tries until the server answers, so `operation` must be safe to repeat. */
  async persist<T>(operation: () => Promise<T>): Promise<T> {
    let deadlineMs: number | undefined;
    while (true) {
      let cause = "";
      try {
        if (this.connected && !this.#fault) return await this.#attempt(operation);
      } catch (error) {
        const refused = error instanceof JetStreamApiError && error.code !== UNAVAILABLE;
        if (refused) error.message = `${nameOf(this.address)} refuses: ${error.message}`;
        if (refused || error instanceof InputError) throw error;
        cause = ` (${this.redact(messageOf(error))})`;
      }
      if (this.#fault) throw this.#fault;
      deadlineMs ??= performance.now() + 1000 * this.patienceS;
      if (performance.now() > deadlineMs) {
        throw new Error(
          `${nameOf(this.address)} has not answered for ${this.patienceS} s${cause}: when it is ` +
            `back, run the same command to go on`,
        );
      }
      await sleep(RETRY_MS);
    }
  }

  /** Whether the connection is closed, or was refused in a way that waiting does not mend. */
  get broken(): boolean {
    return this.#fault !== undefined;
  }

  redact(text: string): string {
    return redact(text, this.address);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.connected) await nats.deadline(this.nc.flush(), 1000).catch(() => {});
    await this.nc.close();
  }

  #attempt<T>(operation: () => Promise<T>): Promise<T> {
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    this.#interrupts.add(reject);
    operation().then(resolve, reject);
    return promise.finally(() => this.#interrupts.delete(reject));
  }

  #fail(error: Error): void {
    this.#fault ??= explain(error, this.address);
    for (const interrupt of this.#interrupts) interrupt(error);
  }

  async #watch(): Promise<void> {
    using _ = onTlsAlert((error) => this.#fail(error));
    for await (const status of this.nc.status()) {
      if (status.type === "disconnect" && this.connected) {
        this.connected = false;
        note(`${nameOf(this.address)} is gone: waiting for it`);
        for (const interrupt of this.#interrupts) interrupt(new Error("disconnected"));
      } else if (status.type === "reconnect") {
        this.connected = true;
        this.reconnectedMs = performance.now();
        note(`${nameOf(this.address)} is back`);
      } else if (status.type === "error" && status.error instanceof nats.PermissionViolationError) {
        this.#fail(status.error);
      }
    }
  }
}

async function dial(options: nats.NodeConnectionOptions, address: Address) {
  const alert = Promise.withResolvers<never>();
  using _ = onTlsAlert(alert.reject);
  return await Promise.race([nats.connect(options), alert.promise]).catch((error) => {
    // The server's alert is lost if our first write finds the socket closed.
    const hungUp = options.tls && /^(read|write) E|closed/.test(messageOf(error));
    throw explain(hungUp ? new Error("it hung up after the TLS handshake") : error, address);
  });
}

async function connectionOptions(access: FleetAccess, address: Address) {
  if (!access.cert !== !access.key) throw new InputError("Give --fleet-cert and --fleet-key both");
  const [creds, ca, cert, key] = await Promise.all(
    [access.creds, access.ca, access.cert, access.key]
      .map((path) => path ? readText(userPath(path), MAX_PEM_BYTES) : undefined),
  );
  const { servers, user, pass, token } = address;
  // Left alone, the client holds the certificate of a server that has no name against "localhost".
  const host = servers[0].replace(/^\[|\]?:\d+$/g, "");
  const tls = { ca, cert, key, ...isIP(host) ? { host } : {} };
  return {
    servers,
    ...creds === undefined
      ? { user, pass, token }
      : { authenticator: signer(creds, access.creds!) },
    tls: address.tls || ca !== undefined || cert !== undefined ? tls : undefined,
    name: "lathe",
    timeout: CONNECT_TIMEOUT_MS,
    maxReconnectAttempts: -1,
    reconnectTimeWait: 2 * RETRY_MS,
    pingInterval: 10_000,
  } satisfies nats.NodeConnectionOptions;
}

/** Takes a `.creds` file, which holds a JWT and a seed, or a file with a seed alone. */
function signer(text: string, path: string): nats.Authenticator {
  const bytes = new TextEncoder().encode(text.includes("---") ? `${text}\n` : text.trim());
  const sign = (text.includes("---") ? nats.credsAuthenticator : nats.nkeyAuthenticator)(bytes);
  try {
    if (text.trim() && sign("trial")) return sign;
  } catch { /* Its words may quote the seed. */ }
  throw new InputError(`${path} is neither a NATS .creds file nor an NKey seed`);
}

/** A refusal of our certificate comes just after the handshake, when the client is not listening. */
function onTlsAlert(handle: (error: Error) => void): Disposable {
  const listener = (event: ErrorEvent) => {
    if (!/received fatal alert/.test(event.error?.message)) return;
    event.preventDefault();
    handle(event.error);
  };
  addEventListener("error", listener);
  return { [Symbol.dispose]: () => removeEventListener("error", listener) };
}

function nameOf({ servers }: Address): string {
  return `The NATS server at ${servers.join(", ")}`;
}

function explain(error: unknown, address: Address): Error {
  const [name, cause] = [nameOf(address), redact(messageOf(error), address)];
  if (error instanceof nats.AuthorizationError || /authentication/i.test(cause)) {
    return new InputError(
      `${name} refuses these credentials: give them in the URL, NATS_USER and NATS_PASSWORD, ` +
        `NATS_TOKEN or --fleet-creds`,
    );
  }
  if (error instanceof nats.PermissionViolationError) {
    return new InputError(`${name} does not let this user run a fleet: ${cause}`);
  }
  if (/tls|ssl|cert|pem|alert/i.test(`${cause} ${(error as { code?: string }).code}`)) {
    return new InputError(
      `${name} cannot be reached over TLS (${cause}): check --fleet-ca, --fleet-cert and --fleet-key`,
    );
  }
  return new Error(
    `${name} cannot be reached (${cause}): check the URL, or start it with \`nats-server --jetstream\``,
  );
}
