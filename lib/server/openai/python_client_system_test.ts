import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { assertServed, clientServer, TEXTS } from "../clients_testing.ts";

/** A Python that has the openai package. */
const python = Deno.env.get("LATHE_PYTHON");

Deno.test("OpenAI's Python client chats, streams, calls tools, fills a schema and embeds", {
  ignore: !python,
}, async () => {
  await using server = await clientServer();
  const script = fileURLToPath(new URL("testdata/openai_client.py", import.meta.url));
  const args = [script, `${server.url}/v1`, TEXTS[0]];
  const { success, stdout, stderr } = await new Deno.Command(python!, { args }).output();
  assert.ok(success, new TextDecoder().decode(stderr));
  assertServed(JSON.parse(new TextDecoder().decode(stdout)));
});
