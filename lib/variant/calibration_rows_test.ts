import assert from "node:assert/strict";
import { join } from "node:path";
import { tempHome } from "../base/testing.ts";
import { chatWindows, defaultWindows } from "../compress/calibrate/windows.ts";
import { evaluate } from "../jobs/evaluate.ts";
import { chatEncoder } from "../chat/chat.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { loadTokenizer } from "../model/tokenizer.ts";
import { readInputs } from "../optimize/inputs.ts";
import { parseOptions } from "../optimize/options.ts";
import { scriptedModel } from "../runtimes/scripted.ts";
import { calibrationRows } from "./calibration_rows.ts";
import { windowsFor } from "./calibration_windows.ts";
import { compile } from "./compile.ts";

const TICKETS = Array.from({ length: 9 }, (_, at) => `Ticket ${at}`);
const ANSWER = "the rain in the plain, and no other";

Deno.test("one file calibrates and scores on different rows, in any order and form", async () => {
  await using home = await tempHome();
  const [chats, sheet] = ["tickets.jsonl", "tickets.csv"].map((name) => join(home.path, name));
  const chat = (content) =>
    JSON.stringify({
      messages: [{ role: "user", content }, { role: "assistant", content: ANSWER }],
    });
  await Deno.writeTextFile(chats, [...TICKETS, TICKETS[0]].map(chat).join("\n"));
  const cells = TICKETS.toReversed().map((ticket) => `${ticket};${ANSWER}`);
  await Deno.writeTextFile(sheet, ["input;team", ...cells].join("\n"));
  const promptsOf = (rows) => rows.map(({ messages }) => messages[0].content);
  const seen = promptsOf(await calibrationRows({ calibration: chats }));
  const unseen = TICKETS.filter((ticket) => !seen.includes(ticket));
  assert.equal(seen.length, 4);

  const { questions } = await readInputs(
    parseOptions({ calibration: chats, text: chats, prompts: chats }),
  );
  assert.deepEqual(new Set(promptsOf(questions)), new Set(unseen));

  const model = await tinyCheckpoint(home.path, "llama");
  const { path } = await compile(model, {
    precision: "q8",
    calibration: chats,
    calibrationTokens: 256,
  });
  const score = (target) =>
    evaluate(target, { text: sheet, prompts: sheet, threads: 1, output_tokens: 2 });
  const [own, whole] = [await score(path), await score(model)];
  assert.deepEqual(own.wrong.map(({ prompt }) => prompt), unseen.toReversed());
  assert.equal(own.tokens * 9, whole.tokens * 5);
});

Deno.test("of a long file, calibration takes a sample from all over it", async () => {
  await using home = await tempHome();
  const calibration = join(home.path, "long.csv");
  const rows = Array.from(
    { length: 10_003 },
    (_, at) => `Ticket ${at},team ${Math.floor(at / 1001)}`,
  );
  await Deno.writeTextFile(calibration, ["text,category", ...rows].join("\n"));
  const sample = await calibrationRows({ calibration, calibrationTokens: 4096 });
  assert.deepEqual([sample.length, new Set(sample.map(({ answer }) => answer)).size], [128, 10]);
});

Deno.test("chats are calibrated on in the model's template, before the default text", () => {
  const { tokenizer } = scriptedModel({ script: () => 0 });
  const shape = { contextTokens: 128, vocabSize: tokenizer.vocabSize };
  const messages = [{ role: "user", content: "Ticket" }];
  const windows = chatWindows([{ messages, answer: ANSWER }], tokenizer, shape, 256);
  const chat = [
    ...chatEncoder(tokenizer)({ messages }).tokens,
    ...tokenizer.encode(ANSWER),
    tokenizer.eosId,
  ];
  const usual = defaultWindows(tokenizer, shape, 256);
  assert.deepEqual(windows, [[...chat, ...usual[0]].slice(0, 128), usual[1]]);
});

Deno.test("the built-in text fills what short prose leaves, and long prose stands alone", async () => {
  await using home = await tempHome();
  const tokenizer = await loadTokenizer(await tinyCheckpoint(home.path, "llama"));
  const [calibration, limits] = [join(home.path, "notes.txt"), {
    contextTokens: 512,
    vocabSize: 1e4,
  }];
  const read = async (repeats) => {
    await Deno.writeTextFile(calibration, "zq ".repeat(repeats));
    const windows = await windowsFor({ calibration, calibrationTokens: 2048 }, tokenizer, limits);
    const isOwn = (window) => new Set(window).size < 8;
    return [windows.flat().length, isOwn(windows[0]), windows.every(isOwn)];
  };
  assert.deepEqual(await read(200), [2048, true, false]);
  assert.deepEqual(await read(2000), [2048, true, true]);
});
