import assert from "node:assert/strict";
import { Command } from "commander";
import { z } from "zod";
import { NAME, option, POSITIVE, SHARE, toggle, wholeNumber } from "../lib/base/options.ts";
import { addFlags, givenOptions } from "./flags.ts";

const SHAPE = {
  targets: z.array(NAME).optional(),
  file: option(NAME, "<file>", "what to read").nonoptional(),
  max_p95_ms: option(POSITIVE, "<ms>", ""),
  max_loss: option(SHARE, "<share>", ""),
  port: option(wholeNumber(0), "<n>", "where").default(8000),
  method: option(z.enum(["quick", "slow"]), "<name>", ""),
  name: option(z.array(NAME), "<name>", ""),
  columns: option(z.array(NAME), "<list>", "", { separator: "," }),
  adapt: toggle(""),
  save: toggle("").default(true),
};

function given(line) {
  const command = addFlags(new Command().exitOverride().configureOutput({ writeErr() {} }), SHAPE);
  return givenOptions(command.parse(line.split(" "), { from: "user" }), SHAPE);
}

Deno.test("flags come back as the library's options, and only those that were given", () => {
  assert.deepEqual(given("--file 007"), { file: "007" });
  assert.deepEqual(
    given(
      "--file f --max-p95-ms 7.5 --max-loss 5% --port 0 --method quick --name a --name 2 " +
        "--columns x,y --adapt --no-save",
    ),
    {
      file: "f",
      max_p95_ms: 7.5,
      max_loss: "5%",
      port: 0,
      method: "quick",
      name: ["a", "2"],
      columns: ["x", "y"],
      adapt: true,
      save: false,
    },
  );
});

Deno.test("a bad or missing flag is refused by its name", () => {
  assert.throws(() => given("--port 1"), /required option '--file <file>'/);
  assert.throws(() => given("--file f --port 1.5"), /--port <n>.*whole number of at least 0/);
  assert.throws(() => given("--file f --max-p95-ms 7,5"), /--max-p95-ms <ms>.*above 0/);
  assert.throws(() => given("--file f --max-loss 5"), /--max-loss <share>.*write 5%/);
  assert.throws(() => given("--file f --method fast"), /quick, slow/);
  assert.throws(() => given("--file f --targets x"), /unknown option/);
});
