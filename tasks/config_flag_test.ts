import assert from "node:assert/strict";
import { join } from "node:path";
import { Command } from "commander";
import { tempFolder } from "../lib/base/testing.ts";
import { wholeNumber } from "./cli.ts";
import { addConfigFlag } from "./config_flag.ts";

async function parsed(config, ...typed) {
  await using folder = await tempFolder();
  const path = join(folder.path, "serve.json");
  await Deno.writeTextFile(path, JSON.stringify(config));
  let seen;
  await addConfigFlag(new Command("serve")).argument("[targets...]")
    .option("--max-queue <n>", "", wholeNumber(), 9)
    .option("--allow-host <name>", "", (value, before = []) => [...before, value])
    .option("--no-speculation")
    .action((targets, { config: _, ...flags }) => void (seen = { targets, ...flags }))
    .parseAsync(["--config", path, ...typed], { from: "user" });
  return seen;
}

Deno.test("a config file gives flags and targets, and typed ones win", async () => {
  const config = { targets: ["a"], max_queue: 3, allow_host: ["x", "y"], speculation: false };
  const flags = { targets: ["a"], maxQueue: 3, allowHost: ["x", "y"], speculation: false };
  assert.deepEqual(await parsed(config), flags);
  assert.deepEqual(await parsed(config, "b", "--max-queue", "5"), {
    ...flags,
    targets: ["b"],
    maxQueue: 5,
  });
  assert.equal((await parsed({ no_speculation: true })).speculation, false);
});

Deno.test("a bad key or value in a config file is named", async () => {
  for (
    const [config, pattern] of [
      [{ prot: 1 }, /prot: serve has no such flag/],
      [{ max_queue: -1 }, /max_queue: It must be a whole number/],
      [{ max_queue: [1, 2] }, /takes one value/],
      [{ speculation: "false" }, /true or false/],
      [[], /one JSON object/],
    ]
  ) await assert.rejects(parsed(config), pattern);
});
