import assert from "node:assert/strict";
import { tempFolder } from "../../base/testing.ts";
import { tinyCheckpoint } from "../../model/testing.ts";
import { loadTokenizer } from "../../model/tokenizer.ts";
import { headFor } from "./head.ts";

Deno.test("a head is cut only as far as held-out answers show to be harmless", async () => {
  await using folder = await tempFolder();
  const tokenizer = await loadTokenizer(await tinyCheckpoint(folder.path, "llama"));
  const examples = [{ prompt: [200], answer: [5, 200, 300, 319] }];
  const copies = Array(100).fill({ prompt: [201], answer: [201, 300, 319], right: true });
  const head = (...more) => headFor(examples, [...copies, ...more], tokenizer);
  const needing = (token, right) => ({ prompt: [201], answer: [token], right });
  assert.deepEqual(head(), { first: 40, others: [300, 319] });
  assert.equal(head(needing(60, true)).first, 80);
  assert.equal(head(needing(150, true)), undefined);
  assert.equal(head(needing(150, false)).first, 40);
  assert.equal(head(needing(150, false), needing(151, false)), undefined);
  assert.equal(headFor(examples, copies.slice(1), tokenizer), undefined);
});
