import assert from "node:assert/strict";
import { join } from "node:path";
import * as fc from "fast-check";
import { InputError } from "./errors.ts";
import { MAX_TABLE_BYTES, parseTable, readTable } from "./table.ts";
import { tempFolder } from "./testing.ts";

const COLUMNS = {
  gpu_id: { type: "text", required: true, aliases: ["gpu"] },
  price: { type: "number", required: true },
  watts: { type: "number" },
} as const;

const values = (text: string) =>
  parseTable(text, COLUMNS, "t.csv").map((row) => [row.gpu_id, row.price, row.watts]);

Deno.test("a table reads the same however it was saved", async () => {
  await using folder = await tempFolder();
  const path = join(folder.path, "t.csv");
  for (
    const text of [
      "gpu_id,price,watts\na,2.5,1000\nb,3,",
      "\ufeffGPU ID,Price,WATTS\r\n\r\na,2.5,1000\r\n,,\r\nb,3,n/a\r\n",
      'sep=;\nOur "best prices;;\n\nGPU;Price;Watts\na;2,5;1.000\nb;3;-\n',
      'watts\tnote\tprice\tgpu\n"1,000"\t"two\nlines"\t$2.50\t a \n\t\t3\tb\n',
      '# quotes\n"gpu","price","watts",\n"a","2,5","1 000",\ngpu,price,watts,\nb,3\n',
    ]
  ) {
    await Deno.writeTextFile(path, text);
    const rows = (await readTable(path, COLUMNS)).map((row) => [row.gpu_id, row.price, row.watts]);
    assert.deepEqual(rows, [["a", 2.5, 1000], ["b", 3, undefined]], text);
  }
});

Deno.test("what cannot be read in one way is refused, by line", () => {
  for (
    const [text, message] of [
      ["Title\ngpu;price\n\na;1,234", /line 4: price "1,234" is ambiguous/],
      ["gpu;price\na;1.234", /ambiguous/],
      ["gpu,price\na,2,5", /line 2 has more cells/],
      ["gpu,price,\na,2,5", /line 2 has more cells/],
      ["gpu,price\na,€2", /not a number/],
      ["gpu,price\na,0x10", /not a number/],
      ["gpu,price\na,1e999", /not a number/],
      ["gpu,price\na,", /line 2 has no price/],
      ["gpu,cost\na,1", /no header with price;/],
      ["gpu,price,Price\na,1,2", /two columns for price/],
      ['gpu,price\n"a,1', /line 2 opens a quote/],
      ["gpu,price,wats\na,1,700", /unknown column "wats": rename it to watts/],
      ["gpu,prise\na,1", /unknown column "prise": rename it to price/],
      ["", /no header/],
    ] as const
  ) assert.throws(() => values(text), { name: "InputError", message }, text);
  assert.deepEqual(values("gpu,price\na,1.234"), [["a", 1.234, undefined]]);
});

Deno.test("a column that is not read is named", () => {
  const notes = [];
  parseTable("gpu,region,price\na,EU,1", COLUMNS, "t.csv", (note) => notes.push(note));
  assert.deepEqual(notes, [
    'Not read from t.csv: "region"; its columns can be gpu_id, price, watts',
  ]);
});

Deno.test("a table over the size limit is refused", async () => {
  await using folder = await tempFolder();
  const path = join(folder.path, "t.csv");
  await Deno.writeFile(path, new Uint8Array(MAX_TABLE_BYTES + 1));
  await assert.rejects(readTable(path, COLUMNS), /the limit is 2,097,152 bytes/);
});

Deno.test("prices survive any locale's spelling, and noise gives rows or an InputError", async () => {
  const locale = fc.constantFrom("en-US", "de-DE", "fr-FR", "de-CH");
  await fc.assert(
    fc.property(fc.integer({ min: 1, max: 1e9 }), locale, (cents, name) => {
      const cell = (cents / 100).toLocaleString(name, { minimumFractionDigits: 2 });
      assert.equal(values(`gpu;price\na;${cell}`)[0][1], cents / 100);
    }),
    { seed: 1 },
  );
  await fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(...'a1.,;"\n #') }), (noise) => {
      try {
        assert.ok(values(`gpu,price\n${noise}`).every(([, price]) => Number.isFinite(price)));
      } catch (error) {
        if (!(error instanceof InputError)) throw error;
      }
    }),
    { seed: 1, numRuns: 500 },
  );
});
