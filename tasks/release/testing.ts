/** Drives a checkout of Lathe from outside, so that the same code records a release and tests one. */
import assert from "node:assert/strict";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { fileURLToPath, pathToFileURL } from "node:url";

// Types leave no trace at run time, so `deno check` holds these.
export type { OptimizeOptions, OptimizeResult } from "../../lib/mod.ts";

/** Lists of facts, by subject. A later release may add to them, but not take from them. */
export type Facts = Record<string, string[]>;

export const sample = (...parts: string[]) =>
  join(fileURLToPath(new URL("testdata", import.meta.url)), ...parts);

export class Checkout {
  constructor(readonly root = fileURLToPath(new URL("../..", import.meta.url))) {}

  /** Runs `lathe ARGS`, and gives its stdout. */
  async run(...args: string[]): Promise<string> {
    const { code, stdout, stderr } = await this.#command(args).output();
    const decoder = new TextDecoder();
    assert.equal(code, 0, `lathe ${args.join(" ")}: ${decoder.decode(stderr)}`);
    return decoder.decode(stdout);
  }

  /** Runs `lathe serve ARGS` on loopback until the end of the scope. */
  async serve(...args: string[]): Promise<{ url: string; printed: unknown } & AsyncDisposable> {
    const child = this.#command(["serve", ...args, "--port", "0", "--json"]).spawn();
    const log = new Response(child.stderr).text();
    let text = "";
    for await (const line of createInterface(Readable.from(child.stdout))) {
      text += line;
      if (!/^\S.*}$|^}$/.test(line)) continue;
      const printed = JSON.parse(text);
      return {
        url: printed.url,
        printed,
        async [Symbol.asyncDispose]() {
          child.kill();
          await Promise.all([child.status, log]);
        },
      };
    }
    await child.status;
    throw new Error(`lathe serve ${args.join(" ")}: ${await log}`);
  }

  import(path: string) {
    return import(pathToFileURL(join(this.root, path)).href);
  }

  #command(args: string[]): Deno.Command {
    const [config, lock, main] = ["deno.json", "deno.lock", "tasks/main.ts"]
      .map((path) => join(this.root, path));
    return new Deno.Command(Deno.execPath(), {
      args: ["run", "-A", "-c", config, `--lock=${lock}`, main, ...args],
      stdout: "piped",
      stderr: "piped",
    });
  }
}

export function promised(name: string): Facts {
  return JSON.parse(Deno.readTextFileSync(sample(`${name}.json`)));
}

/** Fails with everything that `testdata/NAME.json` lists and `facts` lacks. */
export function assertHolds(name: string, facts: Facts): void {
  const lost = Object.entries(promised(name)).flatMap(([subject, list]) =>
    subject in facts
      ? list.filter((fact) => !facts[subject].includes(fact)).map((fact) => `${subject}: ${fact}`)
      : [subject]
  );
  assert.deepEqual(lost, []);
}
