import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { delimiter, dirname } from "node:path";
import { shippedPath } from "../lib/base/paths.ts";
import { tempHome } from "../lib/base/testing.ts";

Deno.test("the server ends when npm's launcher is killed", async () => {
  await using _home = await tempHome();
  const PATH = dirname(Deno.execPath()) + delimiter + Deno.env.get("PATH");
  const node = await new Deno.Command("node", { args: ["-p", "process.execPath"] }).output();
  const launcher = spawn(
    new TextDecoder().decode(node.stdout).trim(),
    [shippedPath("bin", "lathe.mjs"), "serve", "--no-model", "--port", "0"],
    { env: { ...Deno.env.toObject(), PATH }, stdio: ["ignore", "pipe", "ignore"] },
  );
  const [url] = /http:\S+/.exec(`${await once(launcher.stdout, "data")}`)!;
  assert.equal((await (await fetch(`${url}/health`)).json()).status, "ok");
  launcher.kill("SIGKILL");
  // The server shares the launcher's output, which therefore ends only when both have.
  await once(launcher.stdout.resume(), "end", { signal: AbortSignal.timeout(30_000) });
  await assert.rejects(fetch(`${url}/health`));
});
