import assert from "node:assert/strict";
import { join } from "node:path";
import { stringify } from "csv-stringify/sync";
import * as fc from "fast-check";
import { tempFolder } from "../base/testing.ts";
import { readExamples } from "./examples.ts";

async function read(name, text, options) {
  await using folder = await tempFolder();
  await Deno.writeTextFile(join(folder.path, name), text);
  return await readExamples(join(folder.path, name), options);
}

const SYSTEM = { role: "system", content: "Sort it." };
const USER = { role: "user", content: 'Late, and "lost"' };
const FIELDS = { category: "shipping", order_id: null };

Deno.test("chats, prompts, batch files and spreadsheets give the same example", async () => {
  const chat = { messages: [SYSTEM, USER, { role: "assistant", content: JSON.stringify(FIELDS) }] };
  const parts = { role: "User", content: [{ type: "text", text: USER.content }] };
  const files = {
    "chat.jsonl": `\uFEFF${JSON.stringify(chat)}\r\n\r\n`,
    "array.json": JSON.stringify([chat], null, 2),
    "batch.txt": JSON.stringify({ custom_id: "1", body: chat }),
    "parts.jsonl": JSON.stringify({ messages: [parts], expected: FIELDS }),
    "prompt.jsonl": JSON.stringify({ Prompt: USER.content, Answer: FIELDS }),
    "plain.csv": 'ticket,category,order_id\n"Late, and ""lost""",shipping,\n',
    "excel.csv": '\uFEFFticket;category;order_id;\r\n"Late, and ""lost""";shipping;;\r\n;;;\r\n',
    "frame.tsv": '\tcategory\tInput\torder_id\n0\tshipping\tLate, and "lost"\n',
  };
  for (const [name, text] of Object.entries(files)) {
    const [{ messages, expected }, ...others] = await read(name, text, { system: SYSTEM.content });
    assert.deepEqual([messages, expected, others], [[SYSTEM, USER], FIELDS, []], name);
  }
});

Deno.test("columns can be named, and one answer column is a label", async () => {
  const options = { inputColumn: "Ticket", answerColumns: ["team"] };
  const [{ messages, expected }] = await read("a.csv", "id,ticket,team\n1,Hi,sales", options);
  assert.deepEqual([messages[0].content, expected], ["Hi", ["sales"]]);
  await assert.rejects(
    read("a.csv", "id,team\n1,a", options),
    /no column "Ticket": it has id, team/,
  );
});

Deno.test("any cell that a CSV writer can save comes back", async () => {
  const cell = fc.string({ unit: fc.constantFrom(...'ab,;"\n\t#é|'), minLength: 1 })
    .filter((text) => text === text.trim());
  await fc.assert(
    fc.asyncProperty(
      fc.array(cell, { minLength: 1 }),
      fc.constantFrom(..."\t,;"),
      async (cells, delimiter) => {
        const text = stringify([["prompt", "label"], ...cells.map((each) => [each, "x"])], {
          delimiter,
        });
        assert.deepEqual(
          (await read("a.csv", text)).map(({ messages }) => messages[0].content),
          cells,
        );
      },
    ),
    { seed: 1, numRuns: 40 },
  );
});

Deno.test("a bad row is named by its line", async () => {
  for (
    const [name, text, pattern] of [
      ["a.jsonl", '{"prompt": "a"}\n\n{"prompt": ', /line 3 is not a JSON object/],
      ["a.jsonl", '{"text": "a"}', /line 1 needs text in "prompt"/],
      ["a.jsonl", '{"messages": [{"role": "robot", "content": "a"}]}', /line 1: messages.0.role/],
      [
        "a.jsonl",
        '{"messages": [{"role": "assistant", "content": "a"}]}',
        /no message from the user/,
      ],
      ["a.csv", 'prompt,label\n"a\nb",x\n"c\nd",e,f', /line 4 has more cells/],
      ["a.csv", "prompt,label\n,x", /line 2 has no prompt/],
      ["a.csv", 'prompt,label\n"a,x', /as CSV: .*line 2/],
      ["a.csv", "prompt,label\n", /0 prompts/],
    ]
  ) await assert.rejects(read(name, text), pattern);
});

Deno.test("a sheet reads the same under a title, and with its columns in any order", async () => {
  const rows = async (text) =>
    (await read("a.csv", text)).map(({ messages, expected }) => [messages, expected]);
  const table = "ticket;team;late\nLost, I fear;a;yes\nCharged, twice;b;\nBroken, alas;c;no\n";
  const clean = await rows(table);
  assert.deepEqual(clean[1], [[{ role: "user", content: "Charged, twice" }], {
    team: "b",
    late: null,
  }]);
  for (const title of ["sep=;\n", "Tickets, March\n\n", "Tickets;;\n;;\n"]) {
    assert.deepEqual(await rows(title + table), clean, title);
  }
  assert.deepEqual(await rows(table.replace(/^(.*?);(.*)$/gm, "$2;$1")), clean);
});
