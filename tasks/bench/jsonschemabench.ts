/** How many of JSONSchemaBench's real schemas the server takes, and whether their output is valid. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../../lib/base/errors.ts";
import { digest, readJson } from "../../lib/base/files.ts";
import { userPath } from "../../lib/base/paths.ts";
import { progress } from "../../lib/base/progress.ts";
import { grammarOf } from "../../lib/generate/grammar/source.ts";
import { constraintProbe, validatorOf } from "../../lib/generate/grammar/testing.ts";
import { Refusal } from "../../lib/generate/protocol.ts";
import { LIMITS } from "../../lib/server/limits.ts";
import type { RealSchemasResult, SchemaSet } from "../../lib/site/benchmarks.ts";
import { benchCommand, publish, table, wholeNumber } from "../cli.ts";

export default benchCommand(
  "jsonschemabench",
  "Run a sample of JSONSchemaBench's real schemas through the server's constraints",
  "bench jsonschemabench jsonschemabench/data",
)
  .argument("<folder>", "a folder for each set, with a file for each schema", userPath)
  .option("--each <n>", "schemas from each set", wholeNumber(), 50)
  .option("--samples <n>", "random outputs to try for each schema", wholeNumber(), 3)
  .option("--seed <n>", "chooses the sample", wholeNumber(), 1)
  .action(async (folder: string, flags) => {
    const result = await benchSets(folder, flags);
    await publish(flags, result, ({ sets, faults }) =>
      [
        table([
          ["set", "schemas", "accepted", "narrowed", "outputs", "invalid"],
          ...sets.map(({ name, schemas, accepted, narrowed, outputs, invalid }) =>
            [name, schemas, accepted, narrowed, outputs, invalid].map(String)
          ),
        ]),
        ...faults,
      ].join("\n"));
    if (result.faults.length) Deno.exitCode = 1;
  });

async function benchSets(
  folder: string,
  { each, samples, seed }: Record<"each" | "samples" | "seed", number>,
): Promise<RealSchemasResult> {
  const names = readdirSync(folder, { withFileTypes: true }).filter((entry) => entry.isDirectory())
    .map(({ name }) => name).sort();
  if (!names.length) throw new InputError(`${folder} holds no folders of schemas`);
  const probe = constraintProbe();
  const [sets, faults]: [SchemaSet[], string[]] = [[], []];
  const refusals: Record<string, number> = {};
  const refuse = (cause: string) => void (refusals[cause] = (refusals[cause] ?? 0) + 1);

  async function judge(set: SchemaSet, file: string): Promise<void> {
    const source = {
      kind: "schema" as const,
      schema: await readJson(join(folder, set.name, file)),
    };
    if (JSON.stringify(source).length > LIMITS.constraintCharacters) return refuse("(too long)");
    let texts: string[];
    try {
      texts = await probe.samples(source, samples);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      return refuse(/"(.*?)"/.exec(error.message)?.[1] ?? "(too large a grammar, or nothing fits)");
    }
    set.accepted++;
    if (grammarOf(source).unenforced.length) set.narrowed++;
    let isValid;
    try {
      isValid = validatorOf(source.schema);
    } catch {
      return;
    }
    const invalid = texts.filter((text) => !isValid(text));
    set.checked += Number(texts.length > 0);
    set.outputs += texts.length;
    set.invalid += invalid.length;
    faults.push(...invalid.map((text) => `${set.name}/${file}: writes ${text}`));
  }

  using bar = progress("Compiling", names.length * each);
  for (const name of names) {
    // Ordered by a hash, so that the sample is the same everywhere and owes nothing to the names.
    const files = readdirSync(join(folder, name)).map((file) => `${digest([seed, file])} ${file}`)
      .sort()
      .slice(0, each).map((entry) => entry.slice(entry.indexOf(" ") + 1));
    const set = { name, schemas: files.length, accepted: 0, narrowed: 0 };
    sets.push({ ...set, checked: 0, outputs: 0, invalid: 0 });
    for (const file of files) {
      await judge(sets.at(-1)!, file);
      bar.advance();
    }
  }
  return { seed, sets, refusals, faults };
}
