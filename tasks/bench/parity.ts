/** A real model beside Transformers, and whether its stock file thinks and calls tools. */
import { Option } from "commander";
import { fileURLToPath } from "node:url";
import { userPath } from "../../lib/base/paths.ts";
import { outputOf } from "../../lib/base/subprocess.ts";
import { formatPercent } from "../../lib/base/units.ts";
import { usableThreads } from "../../lib/host/limits.ts";
import { tokenizeText } from "../../lib/measure/quality_reading.ts";
import { scoreWindows } from "../../lib/measure/quality_scores.ts";
import { summarize } from "../../lib/measure/quality_summary.ts";
import { readEvaluationText } from "../../lib/measure/quality_text.ts";
import { openCheckpoint } from "../../lib/model/checkpoint.ts";
import { loadVariant, resolveTarget, withEngine } from "../../lib/variant/target.ts";
import { benchCommand, keptParts, publish, recordTable, wholeNumber } from "../cli.ts";
import { post, startServer } from "./shared/serving_client.ts";

const QUESTION = "What is 17 + 25?";
const TOOL = {
  name: "get_weather",
  description: "The weather in a city right now",
  parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
};

export default benchCommand(
  "parity",
  "Score a checkpoint here and on Transformers (LATHE_PYTHON), and chat with its stock file",
  "bench parity HuggingFaceTB/SmolLM3-3B model-Q4_K_M.gguf --text wikitext2-test.txt",
)
  .argument("<model>", "a checkpoint")
  .argument("<stock>", "a GGUF file of it")
  .requiredOption("--text <file>", "prose to score")
  .option("--tokens <n>", "how many of its first tokens", wholeNumber(32), 512)
  .addOption(new Option("--only <part>", "keep the rest of the --out file").choices(["chats"]))
  .action(async (model: string, stock: string, flags) => {
    const scores = flags.only
      ? await keptParts(flags) as Awaited<ReturnType<typeof perplexities>>
      : await perplexities(model, stock, userPath(flags.text), flags.tokens);
    const result = { model, tokens: flags.tokens, ...scores, chats: await chats(stock) };
    await publish(flags, result, ({ rows, chats }) =>
      [
        recordTable(rows.map((row) => ({ ...row, difference: formatPercent(row.difference, 4) }))),
        recordTable(chats.map(({ name, passed }) => ({ chat: name, passed }))),
      ].join("\n\n"));
  });

async function perplexities(model: string, stock: string, text: string, tokens: number) {
  const script = fileURLToPath(new URL("parity/score.py", import.meta.url));
  const reference = JSON.parse(
    await outputOf(
      Deno.env.get("LATHE_PYTHON") ?? "python3",
      [script, (await openCheckpoint(model)).folder, text, `${tokens}`],
      "The Python of LATHE_PYTHON, which needs torch and transformers, could not score",
    ),
  );
  const rows = [];
  for (const target of [model, stock]) {
    const variant = await resolveTarget(target);
    const settings = await withEngine(variant, {
      threads: usableThreads(),
      context_tokens: tokens,
    });
    await using loaded = await loadVariant(variant, settings);
    const reading = tokenizeText(loaded, await readEvaluationText(text, tokens), {
      window: tokens,
      maxTokens: tokens - Number(loaded.tokenizer.addsBos),
    });
    if (`${reading.windows}` !== `${reference.tokens}`) {
      throw new Error(`${target} does not read the text in the tokens of Transformers`);
    }
    const scores = await scoreWindows(loaded.engine, reading.windows, { onTokens() {} });
    const { perplexity } = summarize(reading, scores);
    const difference = perplexity / reference.perplexity - 1;
    rows.push({ precision: variant.precision, engine: settings.engine, perplexity, difference });
  }
  return {
    transformers: reference.transformers,
    transformers_perplexity: reference.perplexity,
    rows,
  };
}

/** Greedy, with no grammar to force a call. */
async function chats(stock: string) {
  await using server = await startServer([stock]);
  const ask = async (messages: object[], more: object) => {
    const body = { messages, temperature: 0, max_tokens: 768, ...more };
    const answer = await (await post(`${server.url}/v1/chat/completions`, body)).json();
    if (answer.error) throw new Error(answer.error.message);
    return answer.choices[0].message;
  };
  const user = (content: string) => ({ role: "user", content });
  const direct = { reasoning_effort: "none" };
  const withTool = { ...direct, tools: [{ type: "function", function: TOOL }] };

  const thought = await ask([user(QUESTION)], {});
  const plain = await ask([user(QUESTION)], direct);
  const weather = [user("What is the weather in Brest right now?")];
  const calling = await ask(weather, withTool);
  const [call] = calling.tool_calls ?? [];
  const reply = { role: "tool", tool_call_id: call?.id, content: '{"celsius": 13, "sky": "fog"}' };
  const informed = call && await ask([...weather, calling, reply], withTool);
  const isRight = ({ content }: { content: string }) =>
    /42/.test(content) && !/think>/.test(content);
  return [
    { name: "thinks", passed: !!thought.reasoning_content && isRight(thought), message: thought },
    { name: "does not think", passed: !plain.reasoning_content && isRight(plain), message: plain },
    {
      name: "calls a tool",
      passed: call?.function.name === TOOL.name && /Brest/.test(call.function.arguments),
      message: calling,
    },
    { name: "uses its result", passed: /13/.test(informed?.content), message: informed },
  ];
}
