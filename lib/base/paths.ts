import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

/** A file that ships with Lathe, such as `shippedPath("data", "gpu")`. Never written at run time. */
export function shippedPath(...parts: string[]): string {
  return join(fileURLToPath(new URL("../..", import.meta.url)), ...parts);
}

/** An absolute path from one as a user typed it. Shells leave `~` alone in quotes and after `=`. */
export function userPath(path: string): string {
  return resolve(path.replace(/^~(?=$|[\\/])/, () => homedir()));
}

/** A place under `LATHE_HOME`, which holds all state. */
export function homePath(...parts: string[]): string {
  return join(userPath(Deno.env.get("LATHE_HOME") || join(dataFolder(), "lathe")), ...parts);
}

/** A place for what belongs to this machine and is quickly made again, shared by every home. */
export function cachePath(...parts: string[]): string {
  return join(Deno.env.get("XDG_CACHE_HOME") || join(homedir(), ".cache"), "lathe", ...parts);
}

function dataFolder(): string {
  if (Deno.build.os === "darwin") return join(homedir(), "Library", "Application Support");
  if (Deno.build.os === "windows") return Deno.env.get("LOCALAPPDATA") || homedir();
  return Deno.env.get("XDG_DATA_HOME") || join(homedir(), ".local", "share");
}
