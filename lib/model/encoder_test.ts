import assert from "node:assert/strict";
import { tempHome } from "../base/testing.ts";
import { encoderTensors } from "./encoder.ts";
import { openEncoderCheckpoint } from "./encoder_checkpoint.ts";
import { TINY_ENCODERS, tinyEncoder } from "./encoder_testing.ts";
import { encoderTokenizer } from "./encoder_tokenizer.ts";
import { elementCount } from "./transformer.ts";

Deno.test("a checkpoint of each layout has every tensor of its shape", async () => {
  await using home = await tempHome();
  for (const family of Object.keys(TINY_ENCODERS)) {
    const { shape, read } = await openEncoderCheckpoint(await tinyEncoder(home.path, family));
    assert.equal(shape.positions, family === "roberta" ? 38 : 40);
    for (const spec of encoderTensors(shape)) {
      assert.equal(read(spec.name).length, elementCount(spec));
    }
  }
});

Deno.test("offsets slice the text as it was given, past accents and astral characters", async () => {
  await using home = await tempHome();
  const { tokenizerJson } = await openEncoderCheckpoint(await tinyEncoder(home.path));
  const text = "É 😀 a𠀀\ud800 Ab";
  const { offsets } = await encoderTokenizer(tokenizerJson, "").encode(text);
  assert.deepEqual(
    offsets.map((span) => text.slice(...span)),
    ["", "É", "😀", "a", "𠀀", "A", "b", ""],
  );
});
