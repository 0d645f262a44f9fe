// Trains a draft towards the likeliest tokens of its model, along that model's own answers.
import { matrix, select } from "../../math/matrix.ts";
import { sum } from "../../math/stats.ts";
import { modelSpec, type Transformer } from "../../model/transformer.ts";
import { learningRateFor } from "../decoder/schedule.ts";
import { shuffledBatches, train } from "../network/loop.ts";
import { openNetwork } from "../network/network.ts";

/** How many of the model's likeliest tokens are kept for each place of an answer. */
export const LIKELIEST = 8;
const STEP_ANSWERS = 4;
const EPOCHS = 2;

export interface ModelAnswer {
  prompt: number[];
  answer: number[];
  /** `LIKELIEST` of each for every token of the answer. A place's probabilities add up to 1. */
  likeliest: number[];
  probabilities: number[];
}

export async function distill(
  draft: Transformer,
  answers: readonly ModelAnswer[],
  { deadlineMs, threads }: { deadlineMs?: number; threads?: number } = {},
): Promise<Transformer> {
  // Only the tokens that occur take part. That is quicker, and AdamW would push all others down.
  const used = [
    ...new Set(answers.flatMap((one) => [...one.prompt, ...one.answer, ...one.likeliest])),
  ];
  const rowOf = new Map(used.map((token, row) => [token, row]));
  const rows = (tokens: number[]) => tokens.map((token) => rowOf.get(token)!);
  const { vocabSize, width } = draft.shape;
  const { embedding, head } = modelSpec(draft.shape);
  const isTable = (name: string) => name === embedding.name || name === head.name;
  const longest = Math.max(...answers.map(({ prompt, answer }) => prompt.length + answer.length));
  using network = await openNetwork({
    shape: { ...draft.shape, vocabSize: used.length },
    read: (name: string) =>
      isTable(name)
        ? select(matrix(vocabSize, width, draft.read(name)), used).values
        : draft.read(name),
  }, {
    seed: 1,
    threads,
    maxTokens: STEP_ANSWERS * longest,
    trainsTables: true,
    betas: [0.9, 0.98],
  });

  const batchAt = shuffledBatches(answers.length, STEP_ANSWERS, 1);
  await train(network, {
    label: "Training the draft",
    steps: EPOCHS * Math.ceil(answers.length / STEP_ANSWERS),
    learningRate: learningRateFor(draft),
    deadlineMs,
    async batch(step) {
      const batch = batchAt(step).map((index) => answers[index]);
      const { hidden, starts } = await network.forward(
        batch.map(({ prompt, answer }) => rows([...prompt, ...answer.slice(0, -1)])),
      );
      const { loss, gradient } = await network.tokenLoss(hidden, {
        at: batch.flatMap(({ prompt, answer }, index) =>
          answer.map((_, place) => starts[index] + prompt.length - 1 + place)
        ),
        tokens: rows(batch.flatMap(({ answer }) => answer)),
        soft: {
          tokens: Int32Array.from(rows(batch.flatMap(({ likeliest }) => likeliest))),
          probabilities: Float32Array.from(batch.flatMap(({ probabilities }) => probabilities)),
          share: 1,
        },
      });
      await network.backward(gradient!);
      return loss;
    },
  });

  const trained = network.model();
  return {
    shape: draft.shape,
    read(name) {
      if (!isTable(name)) return trained.read(name);
      const [table, learned] = [draft.read(name), trained.read(name)];
      used.forEach((token, row) =>
        table.set(learned.subarray(row * width, (row + 1) * width), token * width)
      );
      return table;
    },
  };
}

export function answerTokens(answers: readonly ModelAnswer[]): number {
  return sum(answers.map(({ answer }) => answer.length));
}
