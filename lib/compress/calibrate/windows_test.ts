import assert from "node:assert/strict";
import { tempFolder } from "../../base/testing.ts";
import { tokenizeText } from "../../measure/quality_reading.ts";
import { tinyCheckpoint } from "../../model/testing.ts";
import { loadTokenizer } from "../../model/tokenizer.ts";
import { calibrationWindows, defaultWindows } from "./windows.ts";

Deno.test("windows start with BOS where a prompt would, and chats go through the template", async () => {
  await using folder = await tempFolder();
  const plain = await loadTokenizer(await tinyCheckpoint(folder.path, "llama"));
  const shape = { contextTokens: 128, vocabSize: plain.vocabSize };
  const text = "The rain in Spain stays mainly in the plain. ".repeat(40);
  const bosId = plain.vocabSize - 1;
  for (const addsBos of [false, true]) {
    const tokenizer = { ...plain, addsBos, bosId, chatTemplate: undefined };
    const scored = tokenizeText({ tokenizer, engine: shape }, text, {});
    const given = calibrationWindows(text, "", tokenizer, shape, 512);
    for (const windows of [scored.windows, given, defaultWindows(tokenizer, shape, 512)]) {
      assert.ok(
        windows.every((window) => (window[0] === bosId) === addsBos && window.length <= 128),
      );
    }
    assert.deepEqual(
      scored.windows.flatMap((window) => window.slice(+addsBos)),
      plain.encode(text),
    );
    assert.equal(scored.spans.length, scored.windows.flat().length - scored.windows.length);
  }
  const chatTemplate = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}";
  const [first] = defaultWindows({ ...plain, chatTemplate }, shape, 512);
  assert.deepEqual(first.slice(0, 6), plain.encode("[user]Why did the").slice(0, 6));
});
