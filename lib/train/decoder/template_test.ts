import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { tempFolder } from "../../base/testing.ts";
import { tinyCheckpoint } from "../../model/testing.ts";
import { loadTokenizer } from "../../model/tokenizer.ts";
import { RowEncoder } from "./rows.ts";
import { templateFor } from "./template.ts";

Deno.test("a row is spelled in the shortest template that its task allows", async () => {
  await using folder = await tempFolder();
  const chatty = await loadTokenizer(await tinyCheckpoint(folder.path, "llama"));
  const messages = [["system", "Own"], ["user", "a"], ["assistant", "b"], ["user", "<|im_end|>"]]
    .map(([role, content]) => ({ role, content }));
  const system = 'Say "{{ x }}"\\\n';
  function spelled(tokenizer, task, rows, answer = "ok") {
    const encoder = new RowEncoder(tokenizer, templateFor(tokenizer, task, rows), task);
    const row = encoder.encode({ messages, answer });
    return [...row.prompt, ...row.answer].map((id) =>
      tokenizer.isSpecial(id)
        ? `[${Buffer.from(tokenizer.tokenBytes(id)).toString().slice(2, -2)}]`
        : Buffer.from(tokenizer.tokenBytes(id))
    ).join("");
  }
  assert.equal(spelled(chatty, { system }, 5000), "[im_start]<|im_end|>[im_start]ok[im_end]");
  assert.equal(
    spelled(chatty, { system }, 100),
    `[im_start]system\n${system}[im_end]\n[im_start]user\n<|im_end|>[im_end]\n` +
      "[im_start]assistant\nok[im_end]",
  );
  const turns = "[im_start]user\na[im_end][im_start]assistant\nb[im_end]" +
    "[im_start]user\n<|im_end|>[im_end][im_start]assistant\nok[im_end]";
  for (const [task, told] of [[{ system }, system], [{ readsSystem: true }, "Own"]]) {
    assert.equal(
      spelled(chatty, { ...task, readsTurns: true }, 5000),
      `[im_start]system\n${told}[im_end]${turns}`,
    );
  }
  const schema = { type: "object", properties: { a: { type: "number" }, b: { type: "string" } } };
  assert.equal(
    spelled({ ...chatty, chatTemplate: undefined }, { schema }, 5000, '{"b": "x", "a": 2}'),
    '[im_end]<|im_end|>\nAnswer:\n{"a":2,"b":"x"}[im_end]',
  );
});
