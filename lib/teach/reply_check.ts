// Tells whether a teacher's reply can be learnt from, and writes it as the student should.
import { type Grammar, grammarOf } from "../generate/grammar/source.ts";
import { spell } from "../generate/grammar/spelling.ts";
import { chatOf, type Reply } from "../measure/asking.ts";
import { soleJson } from "../measure/grading.ts";
import type { Example } from "../model/examples.ts";
import { jsonOrNothing } from "../model/json_spans.ts";

export type Outcome = { answer: string; fault?: undefined } | { answer?: undefined; fault: string };

export const CUT = "the answer was cut off";

/**
 * Servers may ignore a schema. So each reply is held to the grammar that will hold the student, and
 * a schema that has none is refused here, before the teacher is asked.
 */
export async function replyChecker(
  rows: readonly Example[],
  schema: unknown,
): Promise<(row: Example, reply: Reply) => Outcome> {
  const grammars = new Map<string, Grammar>();
  for (const own of new Set(rows.map((row) => chatOf(row, schema).schema))) {
    if (own === undefined || grammars.has(JSON.stringify(own))) continue;
    grammars.set(JSON.stringify(own), await grammarOf({ kind: "schema", schema: own }));
  }
  return (row, reply) => {
    const text = reply.text.trim().replace(/^```json\n([^]*)\n```$/, "$1");
    if (reply.cut) return { fault: CUT };
    if (!text) return { fault: "the answer was empty" };
    const grammar = grammars.get(JSON.stringify(chatOf(row, schema).schema));
    if (!grammar) return { answer: text };
    const whole = jsonOrNothing(text);
    const value = whole !== undefined ? whole : soleJson(text) ?? text;
    const written = spell(grammar, value);
    if (written === undefined) return { fault: "the answer did not fit the schema" };
    // A label stands in a file of examples without its quotes.
    const answer = typeof value === "string" ? value : written;
    return answer.trim() ? { answer } : { fault: "the answer was empty" };
  };
}
