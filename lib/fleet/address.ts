// Reads a fleet's URL, and keeps its secrets out of all that is printed.
import { InputError } from "../base/errors.ts";

/** Where a fleet's NATS server is, and how to get in. The last four are paths. */
export interface FleetAccess {
  /** `nats://` or `tls://`, with credentials or without. Commas part the servers of a cluster. */
  url: string;
  creds?: string;
  ca?: string;
  cert?: string;
  key?: string;
}

export interface Address {
  /** Each is `host:port`, so it is safe to print. */
  servers: string[];
  tls: boolean;
  user?: string;
  pass?: string;
  token?: string;
}

const DEFAULT_PORT = "4222";

/** Credentials in the URL win over those in the environment. No error quotes the URL. */
export function parseAddress(text: string): Address {
  const env = (name: string) => Deno.env.get(name) || undefined;
  try {
    const urls = text.split(",").map((part) => parseUrl(part.trim()));
    const given = urls.find(({ username, password }) => username || password);
    const [user, pass] = given
      ? [given.username, given.password].map(decodeURIComponent)
      : [env("NATS_USER"), env("NATS_PASSWORD")];
    const password = pass || env("NATS_PASSWORD");
    return {
      servers: urls.map(({ hostname, port }) => `${hostname}:${port || DEFAULT_PORT}`),
      tls: urls.some(({ protocol }) => protocol === "tls:"),
      // NATS takes a name with no password as a token.
      ...user && password ? { user, pass: password } : { token: user || env("NATS_TOKEN") },
    };
  } catch {
    throw new InputError(
      "--fleet needs a URL like nats://host:4222 or tls://user:password@host:4222, with any " +
        "punctuation in the password percent-encoded",
    );
  }
}

/** A password with a bare `/`, `#` or `,` would be read as part of a host, and then printed. */
function parseUrl(text: string): URL {
  const url = new URL(/^[\w.-]+(:\d+)?$/.test(text) ? `nats://${text}` : text);
  const plain = ["", "/"].includes(url.pathname + url.search + url.hash);
  if (!plain || !url.hostname || !["nats:", "tls:"].includes(url.protocol)) throw new TypeError();
  return url;
}

/** One line that is safe to print or send: no secret, and nothing that steers a terminal. */
export function redact(text: string, { pass, token }: Partial<Address> = {}): string {
  const secrets = [pass, token, Deno.env.get("HF_TOKEN")].flatMap((secret) =>
    secret ? [secret, encodeURIComponent(secret)] : []
  );
  return secrets.reduce((clean, secret) => clean.replaceAll(secret, "***"), text)
    .replace(/(\w:\/\/)[^\s/@]+@/g, "$1***@")
    .replace(/\p{Cc}+/gu, " ")
    .slice(0, 2000);
}
