import { Ajv } from "ajv";
import Ajv04 from "ajv-draft-04";
import { Ajv2019 } from "ajv/dist/2019.js";
import { Ajv2020 } from "ajv/dist/2020.js";
import { normalNumber } from "../../base/exact_json.ts";
import { seededRandom } from "../../base/random.ts";
import { argmax } from "../../runtimes/engine.ts";
import { SCRIPTED_EOS, scriptedModel } from "../../runtimes/scripted.ts";
import type { ConstraintSource } from "../protocol.ts";
import { ConstraintCompiler } from "./constraint.ts";
import { grammarOf } from "./source.ts";
import { spell } from "./spelling.ts";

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
      return constraint.matches(text);
    },
    /** `spell` gives a value's text with its keys in an order that is allowed, if it finds one. */
    async writer(source: ConstraintSource) {
      const grammar = await grammarOf(source);
      const [constraint] = await compiler.constrain(source, 1);
      const takes = (text: string) => constraint.matches(text);
      return {
        takes,
        spell(value: unknown): string | undefined {
          const text = spell(grammar, value);
          return text !== undefined && takes(text) ? text : undefined;
        },
      };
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
        const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
        return ended ? [decoder.decode(Uint8Array.from(bytes))] : [];
      });
    },
  };
}

/**
 * Ajv's verdict on a JSON text, by the draft that the schema names. Formats are left to the caller.
 * Ajv divides in floating point, so `multipleOf` is judged here, on the digits as written.
 */
export function validatorOf(schema: unknown): (text: string) => boolean {
  const options = { strict: false, validateFormats: false, validateSchema: false, meta: false };
  const dialect = `${(schema as { $schema?: string }).$schema}`;
  const [, Validator = Ajv2020] = DIALECTS.find(([name]) => name.test(dialect)) ?? [];
  const written = new Map<unknown, string | undefined>();
  const validate = new Validator({ ...options, ownProperties: true, logger: false })
    .removeKeyword("multipleOf")
    .addKeyword({
      keyword: "multipleOf",
      type: "number",
      validate: (step: number, value: number) => divides(`${step}`, written.get(value)!),
    })
    .compile(JSON.parse(JSON.stringify(schema)));
  return (text) =>
    validate(JSON.parse(text, (_, value, context?: { source?: string }) => {
      written.set(value, context?.source);
      return value;
    }));
}

function divides(step: string, number: string): boolean {
  const [divisor, dividend] = [step, number].map((text) => {
    const [digits, exponent] = normalNumber(text).split("e");
    return BigInt(digits) * 10n ** BigInt(500 + Number(exponent));
  });
  return dividend % divisor === 0n;
}
