import { Ajv } from "ajv";
import Ajv04 from "ajv-draft-04";
import { Ajv2019 } from "ajv/dist/2019.js";
import { Ajv2020 } from "ajv/dist/2020.js";
import { seededRandom } from "../../base/random.ts";
import { argmax } from "../../runtimes/engine.ts";
import { SCRIPTED_EOS, scriptedModel } from "../../runtimes/scripted.ts";
import type { ConstraintSource } from "../protocol.ts";
import { ConstraintCompiler } from "./constraint.ts";

const MAX_SAMPLE_TOKENS = 600;
/** Tokens that straddle JSON's boundaries, as real ones do. */
const WORDS = ['":', '",', '"}', '{"', '["', "],", "}}", "12", "00", "e9", "é", "𓀀", "\\n", "foo"];
/** Favoured, so that random output comes to an end and still has some depth. */
const FAVOURED = [...'""}],:{[0.-@'].map((character) => character.charCodeAt(0));

const DIALECTS = [[/draft-04/, Ajv04.default], [/draft-0[67]/, Ajv], [/2019/, Ajv2019]] as const;

/** Asks of a constraint what it allows, on a small vocabulary and with no model. */
export function constraintProbe() {
  const { tokenizer } = scriptedModel({ script: () => 0, words: WORDS });
  const compiler = new ConstraintCompiler(tokenizer);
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

/** Ajv's verdict on a JSON text, by the draft that the schema names. Formats are left to the caller. */
export function validatorOf(schema: unknown): (text: string) => boolean {
  const options = { strict: false, validateFormats: false, validateSchema: false, meta: false };
  const dialect = `${(schema as { $schema?: string }).$schema}`;
  const [, Validator = Ajv2020] = DIALECTS.find(([name]) => name.test(dialect)) ?? [];
  const validate = new Validator({ ...options, ownProperties: true, logger: false })
    .compile(schema as object);
  return (text) => validate(JSON.parse(text));
}
