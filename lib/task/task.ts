// What a trained variant knows of its job. It is plain JSON, and its manifest carries it.
import { z } from "zod";
import type { Message } from "../chat/conversation.ts";

export const TASK_VERSION = 1;

/** One value of the answer, which an encoder's heads choose. */
const FIELD = z.object({
  /** Its keys, from the outside in. None, if it is the whole answer. */
  path: z.array(z.string()),
  /**
   * - label: one of `values`.
   * - labels: a list of any of `values`, in their order.
   * - span: a part of the message, or else one of `values`, such as null.
   * - spans: a list of parts of the message, in its order, each in one of `frames`.
   */
  kind: z.enum(["label", "labels", "span", "spans"]),
  /** As JSON text. An empty one leaves the key out, and `{}` holds the fields that follow. */
  values: z.array(z.string()),
  /** The JSON text before and after a span in a list. There is a pair for each type of entity. */
  frames: z.array(z.tuple([z.string(), z.string()])).optional(),
  /** How a span is written. Default: as the message has it. */
  spelling: z.enum(["lower", "upper", "title", "number"]).optional(),
  /** What stands for a list with nothing in it, as in `values`. None, if no example has one. */
  empty: z.string().optional(),
  /** The list is one string, with this between its items. */
  separator: z.string().optional(),
});

export const TASK = z.object({
  version: z.literal(TASK_VERSION),
  kind: z.enum(["encoder", "decoder"]),
  /** That of the examples, if they all have the same. A client's own is then ignored. */
  system: z.string().optional(),
  /** The examples differ in their system prompts, so a client's is a part of the input. */
  readsSystem: z.boolean().optional(),
  /** Some examples have earlier turns. Otherwise only a client's last message is read. */
  readsTurns: z.boolean().optional(),
  /** The JSON Schema of an answer, given or inferred. None, if answers are plain text. */
  schema: z.unknown().optional(),
  /** Every plain-text answer is one of these. */
  labels: z.array(z.string()).optional(),
  /** An encoder's. */
  fields: z.array(FIELD).optional(),
  /** How the examples lay JSON out: a space after each comma and colon, or this indent. */
  layout: z.object({ spaced: z.boolean().optional(), indent: z.string().optional() }).optional(),
  /** A value for each field, which together fit the schema, should no better answer fit it. */
  fallback: z.array(z.string()).optional(),
  /** A decoder's: the most tokens that an answer should need, beyond the length of its message. */
  answerTokens: z.int().positive().optional(),
  /** A decoder's head scores only the `first` tokens, the `others`, and those of the message. */
  head: z.object({ first: z.int().positive(), others: z.array(z.int().min(0)) }).optional(),
  /** From the log odds that the model gives its whole answer to those of its being right. */
  calibration: z.object({ slope: z.number(), intercept: z.number() }).optional(),
});

export type Task = z.infer<typeof TASK>;
export type Field = z.infer<typeof FIELD>;
export type StudentKind = Task["kind"];

/** A conversation as the task's examples would have it, whatever else a client has sent. */
export function taskMessages(task: Task, messages: readonly Message[]): Message[] {
  const turns = messages.filter(({ role }) => role !== "system");
  const system: Message[] = task.readsSystem
    ? messages.filter(({ role }) => role === "system")
    : task.system
    ? [{ role: "system", content: task.system }]
    : [];
  const last = turns.filter(({ role }) => role === "user").slice(-1);
  return [...system, ...task.readsTurns ? turns : last];
}

/** What an encoder reads. A system prompt that never changes would tell it nothing. */
export function encoderText(task: Task, messages: readonly Message[]): string {
  const read = taskMessages({ ...task, system: undefined }, messages);
  const hasRoles = task.readsSystem || task.readsTurns;
  return read.map(({ role, content }) => hasRoles ? `${role}: ${content}` : content).join("\n");
}
