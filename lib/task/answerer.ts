// Answers messages with a trained encoder, on whatever runs it.
import type { Message } from "../chat/conversation.ts";
import { matrix } from "../math/matrix.ts";
import type { EncoderTokenizer } from "../model/encoder_tokenizer.ts";
import { writeAnswer } from "./answers.ts";
import { confidenceOf } from "./confidence.ts";
import { answerDecoder } from "./decode.ts";
import { type Heads, scoresOf } from "./heads.ts";
import { type Reading, textReader } from "./reading.ts";
import { encoderText, type Task } from "./task.ts";

export interface RunningEncoder {
  tokenizer: EncoderTokenizer;
  width: number;
  /** The most tokens of a row. */
  contextTokens: number;
  heads: Heads;
  /** Each row's last hidden states. */
  encode(rows: number[][]): Promise<Float32Array[]>;
}

export interface EncoderAnswer {
  text: string;
  /** The calibrated chance that the whole answer is right. */
  confidence: number;
  /** The model's own figure for that. */
  logProbability: number;
  promptTokens: number;
}

export interface Answerer {
  task: Task;
  /** Gives nothing for a conversation of more than `MAX_MESSAGE_TOKENS`. */
  read(messages: readonly Message[]): Promise<Reading | undefined>;
  /** One call at a time. */
  answerRead(readings: readonly Reading[]): Promise<EncoderAnswer[]>;
}

export async function encoderAnswerer(task: Task, encoder: RunningEncoder): Promise<Answerer> {
  const read = await textReader(task, encoder.tokenizer, encoder.contextTokens);
  const decode = answerDecoder(task);
  return {
    task,
    read: (messages) => read(encoderText(task, messages)),
    async answerRead(readings) {
      const states = await encoder.encode(readings.flatMap(({ windows }) => windows));
      return readings.map((reading) => {
        const hidden = matrix(reading.tokens, encoder.width);
        let at = 0;
        for (const window of states.splice(0, reading.windows.length)) {
          hidden.values.set(window, at);
          at += window.length;
        }
        const { value, logProbability } = decode(scoresOf(encoder.heads, hidden), reading);
        return {
          text: writeAnswer(task, value),
          confidence: confidenceOf(logProbability, task.calibration),
          logProbability,
          promptTokens: reading.tokens,
        };
      });
    },
  };
}
