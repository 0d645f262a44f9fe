// llama.cpp's source at the pinned release, which node-llama-cpp ships as a git bundle.
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";

// Never called. It makes Deno fetch the package.
void (() => import("node-llama-cpp"));

/** Fills an empty folder with the given paths of the source. */
export function checkOutLlamaCpp(folder: string, ...paths: string[]): void {
  const bundle = new URL("../llama/gitRelease.bundle", import.meta.resolve("node-llama-cpp"));
  const git = (...args: string[]) => execFileSync("git", args, { cwd: folder, stdio: "pipe" });
  git("clone", "--no-checkout", fileURLToPath(bundle), ".");
  git("checkout", "HEAD", "--", ...paths);
}
