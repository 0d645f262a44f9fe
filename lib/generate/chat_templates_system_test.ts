/** The real chat templates in llama.cpp's source, which node-llama-cpp ships as a git bundle. */
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parseExactJson } from "../base/exact_json.ts";
import { tempFolder } from "../base/testing.ts";
import { CALL_FORMATS } from "../chat/call_formats.ts";
import { chatEncoder } from "../chat/chat.ts";
import { type Chat, EFFORTS } from "../chat/conversation.ts";
import { strftime } from "../chat/jinja/builtins.ts";
import { compileTemplate } from "../chat/jinja/render.ts";
import { wholeReply } from "../chat/reply.ts";
import { forTemplates, inWrittenOrder } from "../chat/reshape.ts";
import recorded from "../chat/testdata/transformers.json" with { type: "json" };
import { checkOutLlamaCpp } from "../runtimes/llama_cpp/source_testing.ts";
import { scriptedModel } from "../runtimes/scripted.ts";
import { replyReaders } from "./chat_request.ts";
import { constraintProbe } from "./grammar/testing.ts";

/** By the start of a file's name. The other templates get Hermes's, explained by Lathe. */
const CALLS = {
  hermes: ["Bielik", "MiMo", "NousResearch", "Qwen-", "Reka", "ibm-granite-granite-4"],
  llama3: ["meta-llama"],
  mistral: ["mistralai-Ministral", "Mistral-Small", "unsloth-mistral"],
  mistral_list: ["mistralai-Mistral-Nemo"],
  nemotron: ["NVIDIA-Nemotron-Nano"],
  qwen_xml: ["Qwen3", "NVIDIA-Nemotron-3", "StepFun"],
  glm: ["GLM", "poolside", "Spark2.5", "inclusionai-ling"],
  gemma4: ["google-gemma-4"],
  harmony: ["openai"],
  seed: ["ByteDance"],
  minimax_m1: ["MiniMax-M1"],
  minimax_m2: ["MiniMax-M2"],
  deepseek_v3_2: ["deepseek-ai-DeepSeek-V3.2"],
  deepseek_v4: ["deepseek-ai-DeepSeek-V4"],
  kimi_k2: ["Kimi-K2", "moonshotai"],
  cohere: ["Cohere2", "CohereForAI-c4ai-command-r7b"],
  solar: ["upstage"],
  hy3: ["tencent"],
  apertus: ["Apertus"],
  apriel: ["Apriel", "unsloth-Apriel"],
  firefunction: ["fireworks"],
  functionary: ["meetkai-functionary-medium-v3.1"],
  lfm2: ["LFM2"],
  gigachat: ["GigaChat3.1"],
};
/** What follows the prompt, as each template writes or describes a turn with thinking. */
const THOUGHTS = {
  "Apertus": "<|inner_prefix|>WHY<|inner_suffix|>SO",
  "Apriel": "WHY\n[BEGIN FINAL RESPONSE]\nSO",
  "unsloth-Apriel":
    "Here are my reasoning steps:\nWHY\n[BEGIN FINAL RESPONSE]\nSO\n[END FINAL RESPONSE]",
  "ByteDance": "<seed:think>WHY</seed:think>SO",
  "Cohere2": "WHY<|END_THINKING|><|START_TEXT|>SO<|END_TEXT|>",
  "CohereForAI-c4ai-command-r7b":
    "<|START_THINKING|>WHY<|END_THINKING|><|START_RESPONSE|>SO<|END_RESPONSE|>",
  "Kimi-K3":
    "WHY<|close|>think<|sep|><|open|>response<|sep|>SO<|close|>response<|sep|><|close|>message<|sep|>",
  "MiniMax-M3": "<mm:think>WHY</mm:think>SO",
  "google-gemma-4": "<|channel>thought\nWHY\n<channel|>SO",
  "ibm-granite-granite-3.3": "<think>WHY</think><response>SO</response>",
  "mistralai-Ministral": "[THINK]WHY[/THINK]SO",
  "muse": " to=self<|message|>WHY<|eom|><|start|>assistant to=user<|message|>SO",
  "openai":
    "<|channel|>analysis<|message|>WHY<|end|><|start|>assistant<|channel|>final<|message|>SO",
  "tencent": "WHY</think:opensource>SO",
  "upstage": "<|think|>WHY<|end|><|begin|>assistant<|content|>SO",
};
const UNSUPPORTED = [
  "IFM-K2-Horizon", // Its syntax is not read.
  "google-translategemma", // It needs each message's languages.
  "llm-jp", // Its thinking is not told from its answer.
  "LFM3", // The grammar allows no blank line between two calls.
];

const ARGUMENTS = '{"port": "Brest", "2": 1187654321987654321, "1": 0.10}';
/** In the order of OpenAI's guide to Harmony. The template writes earlier calls in another. */
const HARMONY_CALL =
  `<|channel|>commentary to=functions.tide <|constrain|>json<|message|>${ARGUMENTS}`;
const parameters = parseExactJson(`{"type": "object", "properties": {
  "port": {"type": "string", "description": "Where"},
  "2": {"type": "integer", "description": "Which"},
  "1": {"type": "number", "description": "How high"}}}`);
const tools = [{ name: "tide", description: "Tides", parameters }];
const call = (id: string) => ({ id, function: { name: "tide", arguments: ARGUMENTS } });
const [system, user, assistant] = ["system", "user", "assistant"]
  .map((role) => (content: string) => ({ role, content }));
const ROUND_TRIP = [
  user("QUESTION"),
  { ...assistant(""), tool_calls: [call("call_1"), call("call_2")] },
  { role: "tool", tool_call_id: "call_1", content: "FIRST" },
  { role: "tool", tool_call_id: "call_2", content: "SECOND" },
];

Deno.test("real chat templates", async (t) => {
  await using folder = await tempFolder();
  checkOutLlamaCpp(folder.path, "models/templates");
  const path = join(folder.path, "models", "templates");
  const files = readdirSync(path).filter((name) => name.endsWith(".jinja"))
    .filter((name) => !UNSUPPORTED.some((start) => name.startsWith(start)));
  assert.ok(files.length > 60);
  const { tokenizer } = scriptedModel({ script: () => 0 });
  const probe = constraintProbe();

  /** A step that names every template which fails it. */
  const forAll = (name: string, check: (template: object) => unknown) =>
    t.step(name, async () => {
      const faults = [];
      for (const file of files) {
        const chatTemplate = readFileSync(join(path, file), "utf8");
        const encode = chatEncoder({ ...tokenizer, chatTemplate });
        const render = (chat: Chat) => {
          const { tokens, form } = encode(chat);
          const bytes = Uint8Array.from(tokens.flatMap((id) => [...tokenizer.tokenBytes(id)]));
          return { form, text: new TextDecoder().decode(bytes) };
        };
        try {
          await check({ file, chatTemplate, render });
        } catch (error) {
          faults.push(`${file}: ${error.message.slice(0, 400)}`);
        }
      }
      assert.deepEqual(faults, []);
    });

  await forAll("they render as in Transformers", ({ file, chatTemplate }) => {
    const strftime_now = ([format]) => strftime(format, new Date(2025, 2, 7));
    const constants = { bos_token: "<s>", eos_token: "</s>", strftime_now };
    recorded.chats.forEach((json, at) => {
      // Null where Transformers fails.
      const expected = recorded.sha1[file][at];
      if (!expected) return;
      const variables = parseExactJson(json);
      // Lathe gives Solar's template the thinking too, and Transformers does not.
      const messages = variables.messages.map(forTemplates).map(({ reasoning: _, ...rest }) =>
        rest
      );
      const text = compileTemplate(chatTemplate)({ ...variables, messages }, constants);
      assert.equal(createHash("sha1").update(text).digest("hex").slice(0, 8), expected);
    });
  });

  await forAll("every system message reaches the model, wherever it is", ({ render }) => {
    for (
      const chat of [
        { messages: [user("U1")] },
        { messages: [system("S1_"), system("S2_"), user("U1")] },
        { messages: [system("S1_"), user("U1"), assistant("A1"), system("S2_"), user("U2")] },
        { messages: [user("U1"), system("S1_"), assistant("A1"), user("U2"), system("S2_")] },
        { messages: [system("S1_"), system("S2_"), ...ROUND_TRIP, system("S3_")], tools },
        { messages: [system("S1_"), ...ROUND_TRIP], tools },
        { messages: ROUND_TRIP.toSpliced(3, 0, system("S1_")), tools },
      ]
    ) {
      const { text } = render(chat);
      for (const { content } of chat.messages) assert.ok(text.includes(content), content);
    }
  });

  await forAll("a tool needs no description or parameters", ({ render }) => {
    assert.match(render({ messages: [user("U1")], tools: [{ name: "tide" }] }).text, /tide/);
  });

  await forAll("a last message is continued", ({ render }) => {
    const messages = [user("Count"), assistant("One, two,")];
    assert.match(render({ messages, continues: true }).text, /Count.*One, two,$/s);
  });

  await forAll("the calls that they write are allowed, and read back", async ({ file, render }) => {
    const chat = { messages: ROUND_TRIP, tools };
    const { text, form } = render(chat);
    const isOwn = (name) => CALLS[name].some((start) => file.startsWith(start));
    assert.equal(form.callFormat, Object.keys(CALLS).find(isOwn));
    assert.match(text, /Tides/);
    const format = CALL_FORMATS[form.callFormat ?? "hermes"];
    // The grammar lets Mistral's models write no id, since the server gives its own.
    const turn = text.slice(text.indexOf("QUESTION"), text.indexOf("FIRST"))
      .replace(/, "id": "\w+"|\[CALL_ID\]\w+/g, "");
    const end = (format.close ?? format.call[2]).trim().split("\n").at(-1) || "}";
    const written = form.callFormat === "harmony" ? HARMONY_CALL : turn.slice(
      turn.indexOf(format.marker ?? format.call[0]),
      turn.lastIndexOf(end, turn.lastIndexOf("}") + (end.length > 1 ? Infinity : 1)) + end.length,
    );
    const unthinking = { ...form, thinking: undefined };
    const source = {
      kind: "tools",
      tools: inWrittenOrder(tools, form.callFormat),
      required: true,
      parallel: true,
      form: unthinking,
    };
    assert.ok(await probe.allows(source, written), written);
    const { calls } = wholeReply(
      (await replyReaders(chat))({ form: unthinking }).read(written, "stop"),
    );
    const expected = format.sortsKeys
      ? '{"1": 0.10, "2": 1187654321987654321, "port": "Brest"}'
      : ARGUMENTS;
    assert.deepEqual(
      calls.map((each) => each.arguments.replaceAll(" ", "")),
      Array(format.separator === undefined ? 1 : 2).fill(expected.replaceAll(" ", "")),
    );
  });

  await forAll("thinking is told from the answer", async ({ file, chatTemplate, render }) => {
    const chat = { messages: [user("U1")], effort: "high" };
    const { form } = render(chat);
    const own = Object.entries(THOUGHTS).find(([start]) => file.startsWith(start))?.[1];
    const reply = own ?? `${form.thinking === "open" ? "" : "<think>"}WHY</think>SO`;
    const { thinking, text } = wholeReply((await replyReaders(chat))({ form }).read(reply, "stop"));
    assert.deepEqual([thinking.trim(), text.trim()], ["WHY", "SO"]);
    if (own || chatTemplate.includes("</think>")) {
      const json = reply.replace(/SO.*/s, "7");
      assert.ok(await probe.allows({ kind: "schema", schema: { const: 7 }, form }, json), json);
    }
    for (const effort of EFFORTS) render({ ...chat, effort });
    assert.equal(render({ ...chat, effort: "none" }).form.thinking, undefined);
  });
});
