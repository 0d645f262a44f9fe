import assert from "node:assert/strict";
import { join } from "node:path";
import { tempHome } from "../base/testing.ts";
import { compile } from "../variant/compile.ts";
import { loadVariant } from "../variant/target.ts";
import { tinyCheckpoint } from "./testing.ts";
import { loadTokenizer } from "./tokenizer.ts";

const [END_OF_TEXT, END_OF_TURN] = [317, 319];

async function edit(folder, file, change) {
  const path = join(folder, file);
  await Deno.writeTextFile(path, change(await Deno.readTextFile(path)));
}

/** A ChatML fine-tune whose configs still name the end token of its base. */
async function fineTune(parent, settings = {}) {
  const folder = await tinyCheckpoint(parent, "llama");
  const setting = (fields) => (text) => JSON.stringify({ ...JSON.parse(text), ...fields });
  await edit(folder, "config.json", setting({ eos_token_id: END_OF_TEXT }));
  await edit(folder, "tokenizer_config.json", setting({ eos_token: "<|endoftext|>", ...settings }));
  return folder;
}

Deno.test("the template's end of turn and add_bos_token hold on both runtimes", async () => {
  await using home = await tempHome();
  const folder = await fineTune(home.path, { add_bos_token: true });
  // llama.cpp would know the usual spelling by itself.
  for (const file of ["tokenizer.json", "tokenizer_config.json"]) {
    await edit(folder, file, (text) => text.replaceAll("<|im_end|>", "<over>"));
  }
  for (const runtime of ["onnx", "gguf"]) {
    await using model = await loadVariant(await compile(folder, { runtime }), { threads: 1 });
    const { stopIds, eosId, addsBos } = model.tokenizer;
    assert.deepEqual([stopIds, eosId, addsBos], [[END_OF_TEXT, END_OF_TURN], END_OF_TEXT, true]);
  }
});

Deno.test("only a token that closes an answer ends a turn", async () => {
  await using home = await tempHome();
  const turns = (text) => `{% for m in messages %}${text}{% endfor %}`;
  for (
    const [chat_template, expected] of [
      [turns("<|im_start|>{{ m.content }} \n<|im_end|>"), [END_OF_TEXT, END_OF_TURN]],
      [turns("<|im_start|>{{ m.content + eos_token }}"), [END_OF_TEXT]],
      [turns("<|im_end|>{{ m.role }}: {{ m.content }}\n"), [END_OF_TEXT]],
      ["{{ raise_exception('no') }}", [END_OF_TEXT]],
      [null, [END_OF_TEXT]],
    ]
  ) {
    const { stopIds, addsBos } = await loadTokenizer(await fineTune(home.path, { chat_template }));
    assert.deepEqual([stopIds, addsBos], [expected, false], chat_template);
  }
  const folder = await fineTune(home.path);
  await edit(
    folder,
    "tokenizer.json",
    (text) => text.replaceAll('"special":true', '"special":false'),
  );
  assert.ok((await loadTokenizer(folder)).stopIds.includes(END_OF_TURN));
});
