// Runs the manual's commands as they are written.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { PROJECT_FLAGS } from "../base/packages.ts";
import { shippedPath } from "../base/paths.ts";
import { freePort, tempHome } from "../base/testing.ts";
import { indices } from "../math/matrix.ts";
import { shellIn, tinyMessages, writeStandIns } from "./testing.ts";

const SHORT_SEARCH = "--max-builds 1 --max-tokens 256 --calibration-tokens 512 --threads 1";
/** The first pattern that a command matches gives the flags that shorten it. */
const SHORTER = [
  [/lathe optimize .*--examples/, "--threads 1"],
  [/lathe optimize .*--requests/, `${SHORT_SEARCH} --output-tokens 8`],
  [/lathe optimize/, SHORT_SEARCH],
  [/lathe compile/, "--calibration-tokens 512"],
  [/lathe evaluate .*--prompts/, "--output-tokens 8 --max-tokens 256 --threads 1"],
  [/lathe load/, "--max-tokens 8 --threads 1"],
  [/lathe (predict|plan Hugging)/, "--no-probe"],
  [
    /lathe sweep/,
    "distilbert/distilgpt2 --precision f32 --prune 0 --runtime onnx --threads 1 " +
    "--prompt-tokens 32 --quality-tokens 0",
  ],
];
const KEEPS_RUNNING = /^(\S+=\S+ )?(nats-server|lathe (serve|worker))/;

function blocksOf(...languages) {
  const names = readdirSync(shippedPath("docs")).sort();
  const pages = ["README.md", ...names.map((name) => `docs/${name}`)];
  return pages.flatMap((page) =>
    [...readFileSync(shippedPath(page), "utf8").matchAll(/^```(\w+)\n([^]*?)^```/gm)]
      .filter(([, language]) => languages.includes(language))
      .map(([, language, text]) => ({ page, language, text }))
  );
}

async function furnish(folder) {
  await writeStandIns(folder);
  const files = {
    "data/shop/messages.csv": tinyMessages("team", 60),
    "tickets.csv": tinyMessages("team", 60),
    "unlabelled.csv": tinyMessages("team", 60, 50),
    "teams.json": JSON.stringify({ type: "string", enum: ["billing", "shipping"] }),
    "tickets.jsonl": indices(0, 4)
      .map((n) => blocksOf("jsonl")[0].text.replaceAll("team?", `team for ${n}?`)).join(""),
  };
  await mkdir(join(folder, "data", "shop"), { recursive: true });
  for (const [name, text] of Object.entries(files)) await writeFile(join(folder, name), text);
}

/** Every address becomes one on loopback, and every long job a short one. */
function adapted(line, { http, nats }, folder) {
  const command = line.replace(/\s+#.*/, "").replace(/^(npx -y deno@\S+|deno) task/, "lathe")
    .replace(/--min-accuracy \S+/, "--min-accuracy 1%")
    .replace("10.0.0.5:4222", `127.0.0.1:${nats}`).replace("0.0.0.0", "127.0.0.1")
    .replace("/var/lib/nats", `${folder}/nats --addr 127.0.0.1 --port ${nats}`)
    .replace("curl localhost:8000", `curl --fail --silent --noproxy localhost localhost:${http}`);
  const extra = [...SHORTER, [/lathe serve/, `--port ${http}`]]
    .find(([pattern]) => pattern.test(command))?.[1];
  return `${command} ${extra ?? ""}`;
}

Deno.test("the manual's examples run", async (test) => {
  await using home = await tempHome();
  await furnish(home.path);
  const { shell, succeeds } = shellIn(home.path);

  for (const { page, language, text } of blocksOf("sh", "console")) {
    const lines = text.replaceAll("\\\n", "").trim().split("\n")
      .filter((line) => !line.includes("task test"));
    if (!lines.length) continue;
    await test.step(`${page}: ${lines[0]}`, async () => {
      if (language === "console") {
        const printed = await succeeds(lines[0].slice("$ ".length));
        for (const line of lines.slice(1, -1)) assert.ok(printed.includes(line), line);
        return;
      }
      await using running = new AsyncDisposableStack();
      const ports = { http: 0, nats: freePort() };
      for (const line of lines) {
        if (/(lathe|task) serve/.test(line)) ports.http = freePort();
        const command = adapted(line, ports, home.path);
        if (!KEEPS_RUNNING.test(command)) await succeeds(command);
        else await running.use(shell(command)).says(/ready|waiting for jobs/i);
      }
    });
  }

  await test.step("the table of prices and GPUs", async () => {
    await writeFile(join(home.path, "gpus.csv"), blocksOf("csv")[0].text);
    assert.match(await succeeds("lathe plan llama2-70b --gpus gpus.csv"), /example_x1/);
  });
  for (const { page, text } of blocksOf("ts")) {
    await test.step(`${page}: the program`, async () => {
      const library = JSON.stringify(import.meta.resolve("../mod.ts"));
      await writeFile(join(home.path, "example.ts"), text.replace('"lathe"', library));
      const deno = `'${Deno.execPath()}' run -A '${PROJECT_FLAGS.join("' '")}'`;
      assert.doesNotMatch(await succeeds(`${deno} example.ts`), /undefined|NaN/);
    });
  }
});
