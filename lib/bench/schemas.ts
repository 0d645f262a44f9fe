import { readdirSync } from "node:fs";
import { join } from "node:path";
import { Ajv2020 } from "ajv/dist/2020.js";
import { InputError } from "../base/errors.ts";
import { readJson } from "../base/files.ts";
import { seededRandom } from "../base/random.ts";
import { argmax } from "../runtimes/engine.ts";
import { SCRIPTED_EOS, scriptedModel } from "../runtimes/scripted.ts";
import { ConstraintCompiler } from "../generate/grammar/constraint.ts";
import { type ConstraintSource, Refusal } from "../generate/protocol.ts";
import { type Host, thisHost } from "../host/identity.ts";

const MAX_SAMPLE_TOKENS = 600;
/** Tokens that straddle JSON's boundaries, as real ones do. */
const WORDS = ['":', '",', '"}', '{"', '["', "],", "}}", "12", "00", "e9", "é", "𓀀", "\\n", "foo"];
/** Favoured, so that random output comes to an end and still has some depth. */
const FAVOURED = [...'""}],:{[0.-@'].map((character) => character.charCodeAt(0));

interface Group {
  description: string;
  schema: unknown;
  tests: { description: string; data: unknown; valid: boolean }[];
}

export interface Tally {
  enforced: number;
  refused: number;
  wrong: number;
}

export interface SchemasResult extends Tally {
  format: 1;
  hardware: Host;
  schemas: number;
  /** Over the enforced schemas. A grammar may refuse a valid instance, for its key order say. */
  instances: { invalid: number; invalid_allowed: number; valid: number; valid_allowed: number };
  /** Random outputs of the enforced grammars, as Ajv judged them. */
  samples: { checked: number; invalid: number; schemas_that_ajv_cannot_compile: number };
  refusals_by_keyword: Record<string, number>;
  files: (Tally & { file: string })[];
  faults: string[];
}

/** Asks of a constraint what it allows, on a small vocabulary and with no model. */
export async function constraintProbe() {
  const { tokenizer } = scriptedModel({ script: () => 0, words: WORDS });
  const compiler = await ConstraintCompiler.create(tokenizer);
  return {
    async allows(source: ConstraintSource, text: string): Promise<boolean> {
      const [constraint] = await compiler.constrain(source, 1);
      const allowed = constraint.matches(text);
      constraint.dispose();
      return allowed;
    },
    /** What a model with random logits writes, leaving out any output that does not end. */
    async samples(source: ConstraintSource, count: number, seed = 1): Promise<string[]> {
      const random = seededRandom(seed);
      const logits = new Float32Array(tokenizer.vocabSize);
      return (await compiler.constrain(source, count)).flatMap((constraint) => {
        const bytes: number[] = [];
        let ended = false;
        for (let step = 0; !ended && step < MAX_SAMPLE_TOKENS; step++) {
          for (let id = 0; id < logits.length; id++) logits[id] = -Math.log(-Math.log(random()));
          for (const id of [...FAVOURED, SCRIPTED_EOS]) logits[id] += 1.5;
          const token = constraint.choose(logits, () => {
            const best = argmax(logits);
            return logits[best] > -Infinity ? best : undefined;
          });
          if (token !== SCRIPTED_EOS) bytes.push(...tokenizer.tokenBytes(token));
          ended = token === SCRIPTED_EOS || constraint.closed;
        }
        constraint.dispose();
        const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
        return ended ? [decoder.decode(Uint8Array.from(bytes))] : [];
      });
    },
  };
}

/** Ajv's verdict on a JSON text. Formats are left to the caller. */
export function validatorOf(schema: unknown): (text: string) => boolean {
  const options = { strict: false, validateFormats: false, validateSchema: false, meta: false };
  const validate = new Ajv2020({ ...options, ownProperties: true }).compile(schema as object);
  return (text) => validate(JSON.parse(text));
}

/**
 * Runs a folder of the JSON Schema Test Suite. A schema is wrong if its grammar allows an instance
 * that the suite calls invalid, or writes one that Ajv does.
 */
export async function benchSchemas(folder: string, samplesEach: number): Promise<SchemasResult> {
  const names = readdirSync(folder).filter((name) => name.endsWith(".json")).sort();
  if (!names.length) throw new InputError(`${folder} holds no JSON files`);
  const probe = await constraintProbe();
  const instances = { invalid: 0, invalid_allowed: 0, valid: 0, valid_allowed: 0 };
  const samples = { checked: 0, invalid: 0, schemas_that_ajv_cannot_compile: 0 };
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
    for (const { data, valid } of tests) {
      const kind = valid ? "valid" : "invalid";
      instances[kind]++;
      if (!await probe.allows(source, JSON.stringify(data))) continue;
      instances[`${kind}_allowed`]++;
      if (!valid) faults.push(`${description}: allows ${JSON.stringify(data)}`);
    }
    let isValid: ReturnType<typeof validatorOf> | undefined;
    try {
      isValid = validatorOf(schema);
    } catch {
      samples.schemas_that_ajv_cannot_compile++;
    }
    for (const text of isValid ? texts : []) {
      samples.checked++;
      if (isValid!(text)) continue;
      samples.invalid++;
      faults.push(`${description}: writes ${text}`);
    }
    return faults.length > before ? "wrong" : "enforced";
  };

  const files = [];
  const total: Tally = { enforced: 0, refused: 0, wrong: 0 };
  for (const file of names) {
    const tally: Tally = { enforced: 0, refused: 0, wrong: 0 };
    for (const group of await readJson(join(folder, file)) as Group[]) {
      const verdict = await judge(group);
      tally[verdict]++;
      total[verdict]++;
    }
    files.push({ file, ...tally });
  }
  return {
    format: 1,
    hardware: thisHost(),
    schemas: total.enforced + total.refused + total.wrong,
    ...total,
    instances,
    samples,
    refusals_by_keyword: Object.fromEntries(Object.entries(refusals).sort((a, b) => b[1] - a[1])),
    files,
    faults,
  };
}
