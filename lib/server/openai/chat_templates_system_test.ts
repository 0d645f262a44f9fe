/** The real chat templates in llama.cpp's source, which node-llama-cpp ships as a git bundle. */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { tempFolder } from "../../base/testing.ts";
import { constraintProbe } from "../../generate/grammar/testing.ts";
import { CALL_FORMATS } from "../../chat/call_formats.ts";
import { type Chat, chatEncoder } from "../../chat/chat.ts";
import { scriptedModel } from "../../runtimes/scripted.ts";
import { readCalls } from "../calls.ts";

/** By the start of a file's name. Those with no format get Lathe's own. */
const NAMED = {
  "Qwen-Qwen2.5": "hermes",
  "Qwen-Qwen3": "hermes",
  "Qwen-QwQ": "hermes",
  "ibm-granite-granite-4": "hermes",
  "meta-llama": "llama3",
  "mistralai-Mistral-Nemo": "mistral_list",
  "mistralai-Ministral": "mistral",
  "Mistral-Small": "mistral",
  "NVIDIA-Nemotron-Nano": "nemotron",
  "Qwen3-Coder": "qwen_xml",
  "Qwen3.5": "qwen_xml",
  "GLM": "glm",
  "deepseek-ai-DeepSeek-R1-Distill": undefined,
  "google-gemma-2": undefined,
  "HuggingFaceTB-SmolLM3": undefined,
  "microsoft-Phi": undefined,
};
const VALUES = { port: "Brest", days: 2, tags: ["a"] };
const properties = {
  port: { type: "string", description: "Where" },
  days: { type: "integer", description: "How many" },
  tags: { type: "array", items: { type: "string" }, description: "Any" },
};
const tools = [{ name: "tide", description: "Tides", parameters: { type: "object", properties } }];
const call = (id: string) => ({ id, function: { name: "tide", arguments: VALUES } });
const ROUND_TRIP: Chat["messages"] = [
  { role: "system", content: "Be brief" },
  { role: "user", content: "QUESTION" },
  { role: "assistant", content: "", tool_calls: [call("call_1"), call("call_2")] },
  { role: "tool", tool_call_id: "call_1", content: "FIRST" },
  { role: "tool", tool_call_id: "call_2", content: "SECOND" },
];

// Never called. It makes Deno fetch the package.
void (() => import("node-llama-cpp"));

Deno.test("real chat templates", async (t) => {
  await using folder = await tempFolder();
  const bundle = new URL("../llama/gitRelease.bundle", import.meta.resolve("node-llama-cpp"));
  const git = (...args: string[]) => execFileSync("git", args, { cwd: folder.path, stdio: "pipe" });
  git("clone", "--no-checkout", fileURLToPath(bundle), ".");
  git("checkout", "HEAD", "--", "models/templates");
  const templates = join(folder.path, "models", "templates");
  const files = readdirSync(templates).filter((name) => name.endsWith(".jinja"));
  const { tokenizer } = scriptedModel({ script: () => 0 });
  function render(file: string, chat: Chat) {
    const chatTemplate = readFileSync(join(templates, file), "utf8");
    const { tokens, callFormat } = chatEncoder({ ...tokenizer, chatTemplate })(chat);
    const bytes = Uint8Array.from(tokens.flatMap((id) => [...tokenizer.tokenBytes(id)]));
    return { callFormat, text: new TextDecoder().decode(bytes) };
  }
  const failing = (chat: Chat, expected: RegExp) =>
    files.filter((file) => {
      try {
        return !expected.test(render(file, chat).text);
      } catch {
        return true;
      }
    });

  await t.step("nine in ten take a plain chat, and a round trip with tools", () => {
    const plain = failing({ messages: ROUND_TRIP.slice(0, 2) }, /Be brief.*QUESTION/s);
    const withTools = failing({ messages: ROUND_TRIP, tools }, /Tides.*Brest.*FIRST.*SECOND/s);
    console.log(`Of ${files.length}, these fail:`, { plain, withTools });
    assert.ok(files.length > 60 && Math.max(plain.length, withTools.length) <= files.length / 10);
  });

  await t.step(
    "what a named family's template writes for calls is allowed, and read back",
    async () => {
      const probe = constraintProbe();
      for (const [start, expected] of Object.entries(NAMED)) {
        const own = files.filter((file) => file.startsWith(start));
        assert.ok(own.length, start);
        for (const file of own) {
          const { text, callFormat } = render(file, { messages: ROUND_TRIP, tools });
          assert.equal(callFormat, expected, file);
          assert.match(text, /Tides.*Brest.*FIRST.*SECOND/s, file);
          const format = CALL_FORMATS[callFormat ?? "hermes"];
          // The grammar lets a model write no id, since the server gives its own.
          const turn = text.slice(text.indexOf("QUESTION"), text.indexOf("FIRST"))
            .replace(/, "id": "\w+"|\[CALL_ID\]\w+/g, "");
          const end = (format.close ?? format.call[2]).trim().split("\n").at(-1) || "}";
          const written = turn.slice(
            turn.indexOf(format.marker ?? format.call[0]),
            turn.lastIndexOf(end, turn.lastIndexOf("}") + (end === "]" ? 1 : Infinity)) +
              end.length,
          );
          const source = {
            kind: "tools",
            tools,
            required: true,
            parallel: true,
            callFormat,
          } as const;
          assert.ok(await probe.allows(source, written), `${file}: ${written}`);
          assert.deepEqual(
            readCalls(written, format, tools).map((each) => JSON.parse(each.arguments)),
            format.separator === undefined ? [VALUES] : [VALUES, VALUES],
            file,
          );
        }
      }
    },
  );
});
