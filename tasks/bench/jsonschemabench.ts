/** How many of JSONSchemaBench's real schemas the server takes, and what can be written under them. */
import { Buffer } from "node:buffer";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../../lib/base/errors.ts";
import { parseExactJson } from "../../lib/base/exact_json.ts";
import { digest } from "../../lib/base/files.ts";
import { userPath } from "../../lib/base/paths.ts";
import { progress } from "../../lib/base/progress.ts";
import { shownKeys } from "../../lib/generate/grammar/shown_keys.ts";
import { constraintProbe, validatorOf } from "../../lib/generate/grammar/testing.ts";
import { Refusal } from "../../lib/generate/protocol.ts";
import { LIMITS } from "../../lib/server/limits.ts";
import type { RealSchemasResult, SchemaSet } from "../../lib/site/benchmarks.ts";
import { benchCommand, publish, table, wholeNumber } from "../cli.ts";

/** The benchmark's own. Its folder of instances holds others too. */
const SETS = [
  ..."easy hard medium trivial ultra".split(" ").map((level) => `Github_${level}`),
  ..."Glaiveai2K JsonSchemaStore Kubernetes Snowplow WashingtonPost".split(" "),
];
const COUNTS = [
  "schemas",
  "accepted",
  "valid_instances",
  "written",
  "written_unprompted",
  "written_as_given",
  "invalid_instances",
  "invalid_allowed",
  "checked",
  "outputs",
  "invalid",
] as const;
type Counts = Omit<SchemaSet, "name">;

interface Entry {
  schema: unknown;
  tests?: { valid: boolean; data: unknown }[];
}

export default benchCommand(
  "jsonschemabench",
  "Run a sample of JSONSchemaBench's real schemas through the server's constraints",
  "bench jsonschemabench jsonschemabench/maskbench/data",
)
  .argument("<folder>", "a file for each schema, with valid and invalid instances", userPath)
  .option("--each <n>", "schemas from each set", wholeNumber(), 50)
  .option("--skip <n>", "pass over so many of each set first, for another sample", wholeNumber())
  .option("--samples <n>", "random outputs to try for each schema", wholeNumber(), 3)
  .option("--seed <n>", "orders each set", wholeNumber(), 1)
  .action(async (folder: string, flags) => {
    const result = await benchSets(folder, flags);
    await publish(flags, result, ({ sets, faults }) =>
      [
        table([
          ["set", ...COUNTS.map((name) => name.replaceAll("_", " "))],
          ...sets.map((set) => [set.name, ...COUNTS.map((name) => `${set[name]}`)]),
        ]),
        ...faults,
      ].join("\n"));
    if (result.faults.length) Deno.exitCode = 1;
  });

async function benchSets(
  folder: string,
  { each, samples, seed, skip = 0 }: Record<"each" | "samples" | "seed", number> & {
    skip?: number;
  },
): Promise<RealSchemasResult> {
  const all = readdirSync(folder).filter((file) => SETS.includes(file.split("---")[0]));
  if (!all.length) throw new InputError(`${folder} holds no files like ${SETS[0]}---o1.json`);
  const probe = constraintProbe();
  const faults: string[] = [];
  const refusals: Record<string, number> = {};
  const refuse = (cause: string) => void (refusals[cause] = (refusals[cause] ?? 0) + 1);

  /** A refusal, even midway, leaves the schema's valid instances unwritten. */
  async function judge(set: Counts, file: string): Promise<void> {
    const text = readFileSync(join(folder, file), "utf8");
    const { schema, tests = [] } = parseExactJson(text) as Entry;
    const { tests: spelt = [] } = parseExactJson(text, { keepSpelling: true }) as Entry;
    const [valid, invalid] = [tests.filter((t) => t.valid), spelt.filter((t) => !t.valid)];
    set.schemas++;
    set.valid_instances += valid.length;
    set.invalid_instances += invalid.length;
    if (Buffer.byteLength(JSON.stringify(schema)) > LIMITS.bodyBytes) return refuse("(too long)");
    const source = { kind: "schema" as const, schema };
    const texts = await probe.samples(source, samples);
    const writes = ({ takes, spell }: Awaited<ReturnType<typeof probe.writer>>, data: unknown) =>
      takes(JSON.stringify(data)) || spell(data) !== undefined;
    const plain = await probe.writer(source);
    /** For a prompt that holds this instance. */
    const asked = (data: unknown) =>
      probe.writer({ ...source, shownKeys: shownKeys([JSON.stringify(data)]) });
    const own = { written: 0, written_unprompted: 0, written_as_given: 0 };
    for (const { data } of valid) {
      const isUnprompted = writes(plain, data);
      const writer = isUnprompted ? plain : await asked(data);
      own.written_unprompted += Number(isUnprompted);
      own.written += Number(isUnprompted || writes(writer, data));
      own.written_as_given += Number(writer.takes(JSON.stringify(data)));
    }
    // More keys only allow more, so one writer with all of theirs is the hardest test.
    const keys = new Set(invalid.flatMap(({ data }) => shownKeys([JSON.stringify(data)])));
    const widest = await probe.writer({ ...source, shownKeys: [...keys] });
    const allowed = invalid.filter(({ data }) => writes(widest, data));
    set.accepted++;
    for (const [count, value] of Object.entries(own)) set[count as keyof typeof own] += value;
    set.invalid_allowed += allowed.length;
    faults.push(...allowed.map(({ data }) => `${file}: allows ${JSON.stringify(data)}`));
    let isValid;
    try {
      isValid = validatorOf(schema);
    } catch {
      return;
    }
    const wrong = texts.filter((text) => !isValid(text));
    set.checked += Number(texts.length > 0);
    set.outputs += texts.length;
    set.invalid += wrong.length;
    faults.push(...wrong.map((text) => `${file}: writes ${text}`));
  }

  using bar = progress("Compiling", SETS.length * each);
  const sets = [];
  for (const name of SETS) {
    // Ordered by a hash, so that the sample is the same everywhere and owes nothing to the names.
    const files = all.filter((file) => file.startsWith(`${name}---`))
      .map((file) => `${digest([seed, file])} ${file}`).sort()
      .slice(skip, skip + each).map((entry) => entry.slice(entry.indexOf(" ") + 1));
    const set = Object.fromEntries(COUNTS.map((count) => [count, 0])) as Counts;
    for (const file of files) {
      await judge(set, file).catch((error) => {
        if (!(error instanceof Refusal)) throw error;
        refuse(/"(.*?)"/.exec(error.message)?.[1] ?? "(nothing fits)");
      });
      bar.advance();
    }
    if (files.length) sets.push({ name, ...set });
  }
  return { seed, skip, sets, refusals, faults };
}
