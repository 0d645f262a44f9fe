import assert from "node:assert/strict";
import { join } from "node:path";
import { stringify } from "csv-stringify/sync";
import * as fc from "fast-check";
import { runLathe, tempFolder } from "../base/testing.ts";
import { MAX_EXAMPLES, readExamples } from "./examples.ts";

async function read(name, text, options) {
  await using folder = await tempFolder();
  await Deno.writeTextFile(join(folder.path, name), text);
  return await readExamples(join(folder.path, name), { needsAnswers: true, ...options });
}

const jsonl = (...rows) => rows.map((row) => JSON.stringify(row)).join("\n");
/** Each row as its messages' texts, and then what is expected. */
const rowsOf = async (...given) =>
  (await read(...given)).map((
    row,
  ) => [...row.messages.map(({ content }) => content), row.expected]);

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
    "pasted.csv": '```csv\nticket,category,order_id\n"Late, and ""lost""",shipping,\n```\n',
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
    /no column "Ticket": it has "id", "team"/,
  );
});

Deno.test("any cell that a CSV writer can save comes back", async () => {
  const cell = fc.string({ unit: fc.constantFrom(...'ab,;"\n\t#é|'), minLength: 1 })
    .filter((text) => text === text.trim())
    // With no quote of its own, such a cell is what two stray quotes give.
    .filter((text) => text.includes('"') || !/^[^\n]*[,;\t][^\n]*\n/.test(text));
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
      ["a.jsonl", '{"words": "a"}', /line 1 has no "prompt".*only "words".*--input-column/],
      [
        "a.jsonl",
        jsonl({ prompt: "a", expected: "b" }, { prompt: "c", topic: "d" }),
        /line 2 needs/,
      ],
      [
        "a.jsonl",
        `{"prompt": "a", "expected": ${"[".repeat(1e5)}${"]".repeat(1e5)}}`,
        /line 1 nests/,
      ],
      [
        "a.csv",
        "How do I locate my card?,card_arrival\nWhere is my PIN?,get_pin",
        /line 1 .*header/,
      ],
      ["a.csv", "What is it?,question\nHi,greeting\nWhy?,question", /header may be missing/],
      ["a.csv", "Hi,greeting\nWhy,question\nBye,greeting", /line 1 .*header/],
      [
        "a.csv",
        'text,label\n"My card?,card\nMy PIN?,pin\nIt is 15",screen\nLate,late',
        /line 2 opens a quote/,
      ],
      ["a.csv", 'text;label\nHi;a\n"My card;b\n"My PIN;c\nLate;d', /line 3 opens a quote/],
      ["a.csv", "text,label,\nHi, there,a", /line 2 has more cells/],
      ["a.csv", "text,team,late\nHi,a,no\nExported on Monday", /line 3 has one cell/],
      ["a.csv", "text,,label\nHi,there,a", /no heading for column 2/],
      ["a.jsonl", '{"messages": [{"role": "robot", "content": "a"}]}', /line 1: messages.0.role/],
      [
        "a.jsonl",
        '{"messages": [{"role": "assistant", "content": "a"}]}',
        /no message from the user/,
      ],
      ["a.csv", 'prompt,label\n"a\nb",x\n"c\nd",e,f', /line 4 has more cells/],
      ["a.csv", "prompt,label\n,x", /line 2 has no prompt/],
      ["a.csv", 'prompt,label\n"a,x', /line 2 opens a quote/],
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

Deno.test("the well-known layouts of data sets are read as they are meant", async () => {
  const [ask, reply] = [{ role: "user", content: "Q" }, { role: "assistant", content: "A" }];
  const turns = [["system", "S"], ["human", "Q"], ["gpt", "A"]];
  for (
    const [row, meant] of [
      [{ system: "S", prompt: "Q", expected: "A" }, ["S", "Q", ["A"]]],
      [{ id: "x", system_prompt: "S", question: "Q", response: "A" }, ["S", "Q", ["A"]]],
      [{ prompt: "Q", completion: " A" }, ["Q", ["A"]]],
      [{ instruction: "I", input: "Q", output: "A", text: "I Q A" }, ["I\n\nQ", ["A"]]],
      [{ instruction: "I", input: "", output: "A" }, ["I", ["A"]]],
      [{ instruction: "I", context: "C", response: "A", category: "qa" }, ["I\n\nC", ["A"]]],
      [{ question: "Q", context: "C", answer: "A" }, ["C\n\nQ", ["A"]]],
      [{ text: "Q", label: 3, label_text: "A" }, ["Q", ["A"]]],
      [{ id: 1, text: "Q", category: "A" }, ["Q", ["A"]]],
      [{ ticket_id: "T-9", text: "Q", category: "A", remarks: "Seen" }, ["Q", ["A"]]],
      [{ text: "Order A-1", order_id: "A-1", priority: "low" }, ["Order A-1", {
        order_id: "A-1",
        priority: "low",
      }]],
      [{ prompt: "Q", chosen: "A", rejected: "B" }, ["Q", ["A"]]],
      [{ messages: [ask, reply], prompt: "Q", category: "chat" }, ["Q", ["A"]]],
      [{ conversations: turns.map(([from, value]) => ({ from, value })) }, ["S", "Q", ["A"]]],
      [{ prompt: [ask], completion: [reply] }, ["Q", ["A"]]],
      [{ prompt: "Q", chosen: [ask, reply] }, ["Q", ["A"]]],
      [{ input: [ask], ideal: "A" }, ["Q", ["A"]]],
      [{ text: "Q", labels: ["a", "b"] }, ["Q", ['["a","b"]']]],
    ]
  ) {
    assert.deepEqual(await rowsOf("a.jsonl", jsonl(row)), [meant]);
    assert.deepEqual(await rowsOf("a.csv", stringify([row], { header: true })), [meant]);
  }
  const squad = { title: "T", context: "C", question: "Q" };
  assert.deepEqual(
    await rowsOf(
      "a.jsonl",
      jsonl(
        { ...squad, answers: { text: ["A", "B"], answer_start: [0, 1] } },
        { ...squad, answers: [{ text: "A", answer_start: 0 }] },
        { instruction: "I", output: "A", history: [["Hi", "Hello"]] },
      ),
    ),
    [["C\n\nQ", ["A", "B"]], ["C\n\nQ", ["A"]], ["Hi", "Hello", "I", ["A"]]],
  );
});

Deno.test("where the reading is open it is refused, and the flag that it names settles it", async () => {
  for (
    const [text, fault, options, meant] of [
      ["text,team,Hinweis\nQ,a,we should look at this again", /"Hinweis".*--answer-columns/, {
        answerColumns: ["team"],
      }, ["Q", ["a"]]],
      ["Lfd,text,team\n17,Q,a", /"Lfd".*--answer-columns/, { answerColumns: ["team"] }, ["Q", [
        "a",
      ]]],
      ["prompt,output,target\nQ,a,b", /--answer-columns/, { answerColumns: ["target"] }, ["Q", [
        "b",
      ]]],
      ["premise,hypothesis,label\nP,H,a", /--input-column/, { inputColumn: "premise,hypothesis" }, [
        "P\n\nH",
        ["a"],
      ]],
      ["question,text,answer\nQ,T,a", /--input-column question,text/, { inputColumn: "text" }, [
        "T",
        ["a"],
      ]],
    ]
  ) {
    await assert.rejects(read("a.csv", text), fault);
    assert.deepEqual(await rowsOf("a.csv", text, options), [meant]);
  }
  const [{ expected }] = await read("a.csv", "prompt,output,target\nQ,a,b", {
    needsAnswers: false,
  });
  assert.equal(expected, undefined);
});

Deno.test("spaces, a repeated header and a cell's own quotes or lines leave a sheet as it is", async () => {
  const clean = [["Hello, team\nmy card, please", ["card"]], ['"PIN" of 15"', ["pin"]]];
  for (
    const text of [
      'text,label\n"Hello, team\nmy card, please",card\nText,Label\n"PIN" of 15",pin',
      'text, label\n"Hello, team\nmy card, please" , "card" \n\uFEFFtext, label\n"""PIN"" of 15""", "pin"',
    ]
  ) assert.deepEqual(await rowsOf("a.csv", text), clean, text);
});

Deno.test("numbers keep every digit, and fields their order", async () => {
  const answers = ['{"id":12345678901234567891,"2":1.0}', "1.10", "1e3"];
  const rows = await read(
    "a.jsonl",
    answers.map((x) => `{"prompt":"?","expected":${x}}`).join("\n"),
  );
  assert.deepEqual(rows.map(({ answer }) => answer), answers);
  assert.deepEqual(structuredClone(rows.map(({ expected }) => expected)), [
    { id: "12345678901234567891", 2: "1.0" },
    ["1.10"],
    ["1e3"],
  ]);
});

Deno.test("a rare row with no input is left out", async () => {
  const rows = await read("a.csv", `text,label\n,x\n${"Hi,y\n".repeat(99)}`);
  assert.deepEqual([rows.length, rows[0].line], [99, 3]);
});

Deno.test("too many rows are refused before any is parsed", async () => {
  const many = (row) => row.repeat(MAX_EXAMPLES + 1);
  for (
    const [name, text] of [["a.csv", `text\n${many("a,b\n")}`], ["a.jsonl", many("{\n")], [
      "a.json",
      `[${many("{}")}`,
    ]]
  ) {
    await assert.rejects(read(name, text), /more than 1,000,000 rows/);
  }
});

Deno.test("a command prints how the first row was read, and what it left unused", async () => {
  await using folder = await tempFolder();
  const path = join(folder.path, "a.csv");
  await Deno.writeTextFile(path, "id,system,text,category,notes\n1,Sort it,My card?,card,ok");
  const { stderr } = await runLathe(["load", "http://user@localhost", "--requests", path]);
  assert.match(
    stderr,
    /Line 2 is read as\s+system: +"Sort it"\s+user: +"My card\?"\s+answer: +"card", from "category"\s+not used: +"id", "notes"/,
  );
});
