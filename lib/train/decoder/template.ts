// The chat template that a student is trained with, and that its file carries.
import { Buffer } from "node:buffer";
import { InputError } from "../../base/errors.ts";
import { chatEncoder } from "../../chat/chat.ts";
import type { Message } from "../../chat/conversation.ts";
import type { Tokenizer } from "../../model/tokenizer.ts";
import type { Task } from "../../task/task.ts";

/** Fewer rows do not teach a new template, and need all that the instructions can tell the model. */
const FEW_ROWS = 500;
/** Stands for the user's text. No template holds it, or changes it. */
const MARK = "Zq7Xv";

export interface Template {
  /** Jinja. It holds the task's system prompt, if the student reads that at all. */
  source: string;
  /** Follows each answer. */
  endId: number;
}

/** Each token of a template costs as much as one of the text, so with enough rows it has only two. */
export function templateFor(tokenizer: Tokenizer, task: Task, rows: number): Template {
  const spell = (ids: number[]) => Buffer.concat(ids.map(tokenizer.tokenBytes)).toString();
  const own = (...system: Message[]) =>
    chatEncoder(tokenizer)({
      messages: [...system, { role: "user", content: MARK }],
      variables: { enable_thinking: false, thinking: false },
    }).tokens;
  const { addsBos, bosId, stopIds } = tokenizer;
  const bos = addsBos ? [bosId!] : [];
  const specials = own().slice(bos.length).filter(tokenizer.isSpecial);
  const endId = specials.findLast((id) => stopIds.includes(id)) ?? stopIds[0];
  if (endId === undefined) {
    throw new InputError("The model has no token that ends an answer: start from another");
  }
  // A turn's opening token cannot come from the user's text, and the model knows it as a border.
  const opener = spell(specials.filter((id) => !stopIds.includes(id)).slice(0, 1));

  if (task.readsSystem || task.readsTurns) {
    const turn = (role: string, text: string) =>
      `{{ ${quoted(opener)} + ${role} + "\\n" + ${text} + ${quoted(spell([endId]))} }}`;
    const usual = task.system && !task.readsSystem ? turn('"system"', quoted(task.system)) : "";
    const source = `{{ ${quoted(spell(bos))} }}` +
      (usual && `{% if messages[0].role != "system" %}${usual}{% endif %}`) +
      `{% for message in messages %}${turn("message.role", "message.content")}{% endfor %}` +
      `{% if add_generation_prompt %}{{ ${quoted(`${opener}assistant\n`)} }}{% endif %}`;
    return { source, endId };
  }
  const [before, after] = rows < FEW_ROWS
    ? spell(own(...task.system ? [{ role: "system", content: task.system } as const] : []))
      .split(MARK)
    // The first token soaks up attention and is hard to copy, so it must not be the user's.
    : [spell(bos) || opener || spell([endId]), opener || "\nAnswer:\n"];
  // llama-server puts a system prompt into the user's message if the template never looks at it.
  const source = `{% set ignored = messages[0].content %}` +
    `{% set asked = messages | selectattr("role", "equalto", "user") | list %}` +
    `{{ ${quoted(before)} }}{% if asked %}{{ asked[-1].content }}{% endif %}{{ ${quoted(after)} }}`;
  return { source, endId };
}

/** llama.cpp's Jinja knows fewer escapes than JSON has. */
function quoted(text: string): string {
  const escapes: Record<string, string> = { "\n": "\\n", "\r": "\\r", '"': '\\"', "\\": "\\\\" };
  return `"${text.replace(/[\n\r"\\]/g, (character) => escapes[character])}"`;
}
