import assert from "node:assert/strict";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { RequestChannel } from "./channel.ts";
import { tempFolder } from "./testing.ts";

const CHILD = `
  import { answerRequests } from "${import.meta.resolve("./channel.ts")}";
  import { InputError } from "${import.meta.resolve("./errors.ts")}";
  await answerRequests(async (text) => {
    Deno.stdout.writeSync(new TextEncoder().encode("native code prints, with no line end"));
    if (text === "refuse") throw new InputError("refused");
    if (text === "abort") console.error("GGML_ASSERT failed\\nlast words"), Deno.exit(7);
    return text;
  });`;

Deno.test("a channel carries any text and any error, and says why its child ended", async () => {
  await using folder = await tempFolder();
  const program = join(folder.path, "child.ts");
  await Deno.writeTextFile(program, CHILD);
  await using child = new RequestChannel(pathToFileURL(program).href, "No echo");
  const long = "é\x1e\n😀".repeat(100_000);
  assert.equal(await child.ask(long), long);
  await assert.rejects(child.ask("refuse"), { name: "InputError", message: "refused" });
  const message = "No echo: it ended with exit code 7: GGML_ASSERT failed";
  await assert.rejects(child.ask("abort"), { message });
  await assert.rejects(child.ask("too late"), { message });
});
