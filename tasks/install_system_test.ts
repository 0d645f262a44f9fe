import assert from "node:assert/strict";
import { existsSync, lstatSync, readdirSync } from "node:fs";
import { cp, mkdir } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { shippedPath } from "../lib/base/paths.ts";
import { freePort, tempHome } from "../lib/base/testing.ts";
import { tinyEncoder } from "../lib/model/encoder_testing.ts";
import { tinyCheckpoint } from "../lib/model/testing.ts";

const SOURCES = [
  "bin",
  "data",
  "docs",
  "lib",
  "notebooks",
  "tasks",
  "deno.json",
  "deno.lock",
  "package.json",
];
const QUICK = ["--runtime", "onnx", "--method", "nearest", "--max-builds", "1", "--threads", "1"];

async function run(cwd: string, program: string, ...args: string[]): Promise<string> {
  const { success, stdout, stderr } = await new Deno.Command(program, { args, cwd }).output();
  assert(success, `${program} ${args.join(" ")}: ${new TextDecoder().decode(stderr)}`);
  return new TextDecoder().decode(stdout);
}

/** Trains a model to tell which team a message is for, serves it, and asks it. */
async function trainAndServe(work: string, lathe: string, seed: number): Promise<void> {
  const flags = ["--examples", "teams.csv", `--seed=${seed}`, "--json"];
  const { path } = JSON.parse(await run(work, lathe, "compile", "./tiny-bert", ...flags));
  const port = freePort();
  const args = ["serve", path, `--port=${port}`, "--threads=1"];
  await using server = new Deno.Command(lathe, { args, stdout: "null", stderr: "piped" }).spawn();
  let stderr: string | undefined;
  new Response(server.stderr).text().then((text) => stderr = text);
  const body = JSON.stringify({ messages: [{ role: "user", content: "mmm kbc" }] });
  for (;; await sleep(100)) {
    assert.equal(stderr, undefined);
    const url = `http://127.0.0.1:${port}/v1/chat/completions`;
    const reply = await fetch(url, { method: "POST", body }).catch(() => undefined);
    const answer = await reply?.json();
    if (reply && reply.status !== 503) {
      return assert.equal(answer.choices[0].message.content, "shipping");
    }
  }
}

/** Changes when anything under the folder is made, written or removed. */
function fingerprint(folder: string): string[] {
  return ["", ...readdirSync(folder, { recursive: true, encoding: "utf8" }).sort()]
    .map((name) => `${name} ${lstatSync(join(folder, name)).mtimeMs}`);
}

Deno.test("Lathe installs, and then writes nothing into its install", async (test) => {
  // The installs share one home, so only the first has to measure.
  await using home = await tempHome();
  const [clone, work] = [join(home.path, "clone"), join(home.path, "my wörk")];
  for (const name of SOURCES) await cp(shippedPath(name), join(clone, name), { recursive: true });
  await mkdir(work);
  await tinyCheckpoint(work);
  await tinyEncoder(work);
  const rows = Array.from({ length: 120 }, (_, at) => {
    const filler = `${at + 100}`.replace(/\d/g, (digit) => "bcdefghijk"[+digit]);
    return at % 2 ? `aaa ${filler},billing` : `mmm ${filler},shipping`;
  });
  await Deno.writeTextFile(join(work, "teams.csv"), ["text,team", ...rows].join("\n"));

  const tryOut = async (lathe: string, install: string, more?: () => Promise<void>) => {
    const before = fingerprint(install);
    const args = ["optimize", "./tiny-gpt2", ...QUICK, "--max-tokens", "256", "--json"];
    const { choice, report } = JSON.parse(await run(work, lathe, ...args));
    assert(choice.measured.decode_ms_per_token > 0);
    assert(existsSync(choice.path) && existsSync(report));
    await more?.();
    assert.deepEqual(fingerprint(install), before);
    await Deno.remove(report);
  };
  const npmInstall = async (name: string, from: string) => {
    const prefix = join(home.path, name);
    await run(work, "npm", "install", "-g", "--prefix", prefix, "--no-audit", "--no-fund", from);
    return [join(prefix, "bin", "lathe"), prefix] as const;
  };

  await test.step("from an npm tarball", async () => {
    const packed = await run(clone, "npm", "pack", "--silent", "--pack-destination", home.path);
    const [lathe, prefix] = await npmInstall("tarball", join(home.path, packed.trim()));
    await tryOut(lathe, prefix, async () => {
      await trainAndServe(work, lathe, 1);
      await run(work, lathe, "evaluate", "./tiny-gpt2", "--max-tokens", "64", "--threads", "1");
      for (const each of ["report", "--help"]) await run(work, lathe, each);
    });
    const { code, stderr } = await new Deno.Command(lathe, { args: ["optimise"] }).output();
    assert.equal(code, 2);
    assert.match(new TextDecoder().decode(stderr), /Did you mean optimize/);
  });

  await test.step("from a git URL", async () => {
    const git = (...args: string[]) =>
      run(clone, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", ...args);
    await git("init");
    await git("add", ".");
    await git("commit", "-m", "Test");
    const [lathe, prefix] = await npmInstall("git", `git+${pathToFileURL(clone)}`);
    await tryOut(lathe, prefix, () => trainAndServe(work, lathe, 2));
  });

  await test.step("with deno install", async () => {
    const root = join(home.path, "deno");
    const flags = ["-gqA", "--root", root, "--name", "lathe", "--no-config"];
    await run(clone, Deno.execPath(), "install", ...flags, "bin/lathe.mjs");
    const lathe = join(root, "bin", "lathe");
    await tryOut(lathe, clone);
    const [path, lock] = [
      join(clone, "deno.lock"),
      await Deno.readTextFile(shippedPath("deno.lock")),
    ];
    await Deno.writeTextFile(path, lock.replace(/ *"npm:commander@[^"]*": .*\n/, ""));
    await assert.rejects(run(work, lathe, "--version"), /lockfile is out of date/);
    await Deno.writeTextFile(path, lock);
  });

  await test.step("as a library of another Deno project", async () => {
    const before = fingerprint(clone);
    const imports = { lathe: "../clone/lib/mod.ts" };
    await Deno.writeTextFile(join(work, "deno.json"), JSON.stringify({ imports }));
    await Deno.writeTextFile(
      join(work, "main.ts"),
      `import { optimize } from "lathe";
      const { report } = await optimize({
        model: "./tiny-gpt2", runtime: "onnx", method: "nearest", max_builds: 1, threads: 1,
        max_tokens: 300,
      });
      console.log(report);`,
    );
    assert(existsSync((await run(work, Deno.execPath(), "run", "-A", "main.ts")).trim()));
    assert.deepEqual(fingerprint(clone), before);
  });
});
