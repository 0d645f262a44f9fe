import assert from "node:assert/strict";
import { zodResponseFormat } from "openai/helpers/zod";
import { z } from "zod";
import { tempHome } from "../base/testing.ts";
import { compile } from "../variant/compile.ts";
import { serve } from "./serve.ts";
import { caller } from "./testing.ts";

const model = "HuggingFaceTB/SmolLM2-135M-Instruct";

for (const runtime of ["onnx", "gguf"] as const) {
  Deno.test(`SmolLM2 on ${runtime} chats, fills a schema and calls a tool`, async () => {
    await using _home = await tempHome();
    const { path } = await compile(model, { runtime, precision: "q8", method: "nearest" });
    await using server = await serve({ targets: [path], port: 0, settings: { threads: 1 } });
    const { completions } = caller(server.url).client.chat;
    const messages = [{ role: "user" as const, content: "What is the capital of France?" }];
    const request = { model, messages, temperature: 0, max_tokens: 60 };

    const { choices: [chat], usage } = await completions.create({ ...request, max_tokens: 12 });
    assert.match(chat.message.content!, /Paris/);
    // As many as Transformers' apply_chat_template gives.
    assert.equal(usage!.prompt_tokens, 37);

    const type = z.object({ capital: z.string().max(20), country: z.enum(["Spain", "France"]) });
    const response_format = zodResponseFormat(type, "answer");
    const { choices: [filled] } = await completions.parse({ ...request, response_format });
    assert.deepEqual(filled.message.parsed, { capital: "Paris", country: "France" });

    const tool = { name: "look_up", parameters: z.toJSONSchema(type.pick({ country: true })) };
    const { choices: [called] } = await completions.create({
      ...request,
      tools: [{ type: "function", function: tool }],
      tool_choice: { type: "function", function: { name: tool.name } },
    });
    const [call] = called.message.tool_calls!;
    assert.ok(call.type === "function");
    assert.deepEqual(JSON.parse(call.function.arguments), { country: "France" });
  });
}
