// Opens a trained encoder's variant, to answer messages.
import { InputError } from "../base/errors.ts";
import type { Message } from "../chat/conversation.ts";
import { matrix } from "../math/matrix.ts";
import { type Answerer, type EncoderAnswer, encoderAnswerer } from "../task/answerer.ts";
import { headLayout, type Heads } from "../task/heads.ts";
import { MAX_MESSAGE_TOKENS } from "../task/reading.ts";
import { loadEncoderVariant } from "./encoder_source.ts";
import type { Variant } from "./variant.ts";

export interface TrainedEncoder extends Answerer, Disposable {
  /** One call at a time. */
  answer(conversations: readonly Message[][]): Promise<EncoderAnswer[]>;
}

export async function openTrainedEncoder(
  variant: Variant,
  { threads, engine }: Parameters<typeof loadEncoderVariant>[1],
): Promise<TrainedEncoder> {
  // No smaller context: the windows must be those of training.
  const loaded = await loadEncoderVariant(variant, { threads, engine });
  const task = variant.task!, outputs = headLayout(task.fields!);
  const headOf = (name: keyof Heads) => {
    const [weight, bias] = ["weight", "bias"]
      .map((part) => loaded.heads[`task.${name}.${part}`]?.values ?? new Float32Array());
    if (bias.length === outputs[name]) {
      return { weight: matrix(bias.length, loaded.width, weight), bias };
    }
    loaded[Symbol.dispose]();
    throw new InputError(`The heads in ${variant.path} are not those of its manifest's task`);
  };
  const answerer = await encoderAnswerer(task, {
    ...loaded,
    heads: { pooled: headOf("pooled"), tokens: headOf("tokens") },
    encode: (rows) => loaded.encode(rows),
  });
  return {
    ...answerer,
    async answer(conversations) {
      const readings = await Promise.all(conversations.map(answerer.read));
      if (readings.every((reading) => !!reading)) return await answerer.answerRead(readings);
      throw new InputError(
        `A message has more than the ${MAX_MESSAGE_TOKENS} tokens of an encoder`,
      );
    },
    [Symbol.dispose]: () => loaded[Symbol.dispose](),
  };
}
