// The three public tasks, and how a general model is prompted for each.
import { join } from "node:path";
import { seededRandom } from "../../../lib/base/random.ts";
import type { Message } from "../../../lib/chat/conversation.ts";
import { shuffled } from "../../../lib/math/stats.ts";
import { readQuestions } from "../../../lib/measure/accuracy.ts";
import type { Question } from "../../../lib/measure/grading.ts";
import { readSchema } from "../../../lib/model/example_options.ts";

export interface Prompt {
  system: string;
  schema?: unknown;
  /** Rows of the training file, which come before the message as earlier turns. */
  shown: Question[];
}

const TASKS = {
  banking77: {
    extension: "csv",
    prompt(training: Question[]): Prompt {
      const labels = [...new Set(training.map(({ answer }) => answer))].sort();
      return {
        system: [
          "You sort the messages of a bank's customers by intent. The intents are:",
          labels.join(", "),
          "",
          "Answer with the intent that fits the message best, in quotes. For example:",
          'How old must I be to open an account? -> "age_limit"',
          'The cash machine kept my card. -> "card_swallowed"',
          'Why was I billed two times for one coffee? -> "transaction_charged_twice"',
          'I want a new PIN. -> "change_pin"',
        ].join("\n"),
        // A bare string takes the fewest tokens.
        schema: { type: "string", enum: labels },
        shown: sampleOf(training, 8).map((row) => ({ ...row, answer: JSON.stringify(row.answer) })),
      };
    },
  },
  bookings: {
    extension: "jsonl",
    prompt: async (training: Question[], folder: string): Promise<Prompt> => ({
      system: "Callers book a table at a restaurant. From each message, extract the date, the " +
        "time, the number of people, and the caller's first and last name, as JSON. Copy each " +
        "value word for word from the message, and give null for whatever it does not state. " +
        '"Asked for" is what the caller was asked, and not part of what they said.',
      schema: await readSchema(join(folder, "bookings-schema.json")),
      shown: sampleOf(training, 10),
    }),
  },
  dictation: {
    extension: "jsonl",
    prompt: (training: Question[]): Prompt => ({
      system: "Each message is a spoken question in which the speaker slips and corrects " +
        "themselves. Write only the question that they meant: keep the correction, drop what it " +
        "replaces and the filler words, and change nothing else. Do not answer the question.",
      shown: sampleOf(training, 8),
    }),
  },
};

export type TaskName = keyof typeof TASKS;
export const TASK_NAMES = Object.keys(TASKS) as TaskName[];

export type TaskData = ReturnType<typeof taskData>;

export function taskData(folder: string, name: TaskName) {
  const { extension, prompt } = TASKS[name];
  const pathOf = (part: string) => join(folder, `${name}-${part}.${extension}`);
  const training = () => readQuestions(pathOf("train"));
  return {
    name,
    trainingPath: pathOf("train"),
    training,
    test: () => readQuestions(pathOf("test")),
    prompt: async () => await prompt(await training(), folder),
  };
}

/** A smaller sample is the start of a larger one. */
export function sampleOf<T>(rows: readonly T[], count = rows.length): T[] {
  return shuffled(rows, seededRandom(1)).slice(0, count);
}

export function prompted(row: Question, { system, shown }: Prompt): Question {
  const turns = shown.flatMap(({ messages, answer }): Message[] => [
    ...messages,
    { role: "assistant", content: answer },
  ]);
  return { ...row, messages: [{ role: "system", content: system }, ...turns, ...row.messages] };
}
