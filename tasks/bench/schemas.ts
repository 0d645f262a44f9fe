import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../../lib/base/errors.ts";
import { parseExactJson } from "../../lib/base/exact_json.ts";
import { userPath } from "../../lib/base/paths.ts";
import { constraintProbe, validatorOf } from "../../lib/generate/grammar/testing.ts";
import { Refusal } from "../../lib/generate/protocol.ts";
import type { SchemasResult, Tally } from "../../lib/site/benchmarks.ts";
import { benchCommand, publish, wholeNumber } from "../cli.ts";

interface Group {
  description: string;
  schema: unknown;
  tests: { description: string; data: unknown; valid: boolean }[];
}

export default benchCommand(
  "schemas",
  "Run the JSON Schema Test Suite through the server's constraints",
  "bench schemas JSON-Schema-Test-Suite/tests/draft2020-12",
)
  .argument("<folder>", "the suite's files for one draft")
  .option("--samples <n>", "random outputs to validate for each schema", wholeNumber(), 50)
  .action(async (folder: string, flags) => {
    const result = await benchSchemas(userPath(folder), flags.samples);
    await publish(
      flags,
      result satisfies SchemasResult,
      ({ schemas, enforced, refused, wrong, faults }) =>
        [`${schemas} schemas: ${enforced} enforced, ${refused} refused, ${wrong} wrong`, ...faults]
          .join("\n"),
    );
    if (result.wrong) Deno.exitCode = 1;
  });

/**
 * Runs a folder of the JSON Schema Test Suite. A schema is wrong if its grammar allows an instance
 * that the suite calls invalid, or writes one that Ajv does.
 */
export async function benchSchemas(folder: string, samplesEach: number) {
  const names = readdirSync(folder).filter((name) => name.endsWith(".json")).sort();
  if (!names.length) throw new InputError(`${folder} holds no JSON files`);
  const probe = constraintProbe();
  // Over the enforced schemas. A grammar may refuse a valid instance, for an undeclared key say.
  const instances = { invalid: 0, invalid_allowed: 0, valid: 0, valid_allowed: 0 };
  const samples = {
    checked: 0,
    invalid: 0,
    schemas_that_ajv_cannot_compile: 0,
    schemas_that_ajv_gets_wrong: 0,
  };
  const refusals: Record<string, number> = {};
  const faults: string[] = [];

  const judge = async ({ schema, tests, description }: Group): Promise<keyof Tally> => {
    const source = { kind: "schema" as const, schema };
    const before = faults.length;
    let texts: string[];
    try {
      texts = await probe.samples(source, samplesEach);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const keyword = /"(.*?)"/.exec(error.message)?.[1] ?? "(nothing fits)";
      refusals[keyword] = (refusals[keyword] ?? 0) + 1;
      return "refused";
    }
    const { spell } = await probe.writer(source);
    for (const { data, valid } of tests) {
      const kind = valid ? "valid" : "invalid";
      instances[kind]++;
      if (spell(data) === undefined) continue;
      instances[`${kind}_allowed`]++;
      if (!valid) faults.push(`${description}: allows ${JSON.stringify(data)}`);
    }
    const isValid = trustedValidator(schema, tests);
    if (typeof isValid === "string") samples[`schemas_that_ajv_${isValid}`]++;
    else {
      const invalid = texts.filter((text) => !isValid(text));
      samples.checked += texts.length;
      samples.invalid += invalid.length;
      faults.push(...invalid.map((text) => `${description}: writes ${text}`));
    }
    return faults.length > before ? "wrong" : "enforced";
  };

  const files = [];
  const total: Tally = { enforced: 0, refused: 0, wrong: 0 };
  for (const file of names) {
    const tally: Tally = { enforced: 0, refused: 0, wrong: 0 };
    for (const group of parseExactJson(readFileSync(join(folder, file), "utf8")) as Group[]) {
      const verdict = await judge(group);
      tally[verdict]++;
      total[verdict]++;
    }
    files.push({ file, ...tally });
  }
  return {
    schemas: total.enforced + total.refused + total.wrong,
    ...total,
    instances,
    samples,
    refusals_by_keyword: Object.fromEntries(Object.entries(refusals).sort((a, b) => b[1] - a[1])),
    files,
    faults,
  };
}

/** Ajv is no judge of a schema that it cannot compile, or on which it disagrees with the suite. */
function trustedValidator(schema: unknown, tests: Group["tests"]) {
  try {
    const isValid = validatorOf(schema);
    const agrees = tests.every(({ data, valid }) => isValid(JSON.stringify(data)) === valid);
    return agrees ? isValid : "gets_wrong";
  } catch {
    return "cannot_compile";
  }
}
