// The environment variables of huggingface_hub, with the meanings that it gives them.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { HUB_URL } from "@huggingface/hub";
import { userPath } from "../base/paths.ts";

export function hubUrl(): string {
  return (variable("HF_ENDPOINT") ?? HUB_URL).replace(/\/+$/, "");
}

export function cacheFolder(): string {
  return userPath(variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") ?? join(home(), "hub"));
}

export function isOffline(): boolean {
  return isSet("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
}

/** From the environment, or else what `hf auth login` saved. */
export function accessToken(): string | undefined {
  if (isSet("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return undefined;
  const path = userPath(variable("HF_TOKEN_PATH") ?? join(home(), "token"));
  const token = variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN") ??
    (existsSync(path) ? Deno.readTextFileSync(path) : "");
  return token.replace(/[\r\n]/g, "").trim() || undefined;
}

export function listingTimeoutMs(): number {
  return timeoutMs("HF_HUB_ETAG_TIMEOUT", 30);
}

/** How long a download may go without a byte. */
export function stallTimeoutMs(): number {
  return timeoutMs("HF_HUB_DOWNLOAD_TIMEOUT", 10);
}

function timeoutMs(name: string, defaultSeconds: number): number {
  const seconds = Number(variable(name));
  // A timer that is set any longer fires at once.
  return Math.min(2 ** 31 - 1, Math.ceil(1000 * (seconds > 0 ? seconds : defaultSeconds)));
}

function home(): string {
  return variable("HF_HOME") ?? join(variable("XDG_CACHE_HOME") ?? "~/.cache", "huggingface");
}

function isSet(...names: string[]): boolean {
  return /^(1|true|yes|on)$/i.test(variable(...names) ?? "");
}

function variable(...names: string[]): string | undefined {
  return names.map((name) => Deno.env.get(name)).find(Boolean);
}
