// Writes Ollama's Modelfile, with the chat template turned from Jinja into Go's template language.
import { InputError } from "../base/errors.ts";
import { warn } from "../base/progress.ts";
import { chatEncoder } from "../chat/chat.ts";
import type { Tokenizer } from "../model/tokenizer.ts";

type Role = "system" | "user" | "assistant";

/** Stands for a message's text. No template holds it, or changes it. */
const MARK = "Zq7Xv";

export function modelfile(tokenizer: Tokenizer, contextTokens?: number): string {
  const template = goTemplate(tokenizer);
  const stops = new Set(tokenizer.stopIds.map((id) => spell(tokenizer, [id])));
  return [
    "FROM ./model.gguf",
    ...template ? [`TEMPLATE """${template}"""`] : [],
    ...[...stops].filter((stop) => /^[^"\n]+$/.test(stop)).map((stop) =>
      `PARAMETER stop "${stop}"`
    ),
    ...contextTokens ? [`PARAMETER num_ctx ${contextTokens}`] : [],
  ].join("\n") + "\n";
}

/**
 * Finds the text that the template puts around each message by rendering marked chats. Tools are
 * not covered. Gives nothing if the same texts do not also spell a longer chat.
 */
function goTemplate(tokenizer: Tokenizer): string | undefined {
  if (!tokenizer.chatTemplate) return undefined;
  const encode = chatEncoder(tokenizer);
  const around = (...roles: Role[]) => {
    const { tokens } = encode({ messages: roles.map((role) => ({ role, content: MARK })) });
    // Ollama adds the first token itself.
    const skip = Number(tokenizer.addsBos && tokens[0] === tokenizer.bosId);
    return spell(tokenizer, tokens.slice(skip)).split(MARK);
  };
  try {
    const [beforeUser, end] = around("user");
    const [beforeSystem, afterSystem, afterUser, afterAnswer] = around(
      "system",
      "user",
      "assistant",
      "user",
    );
    const turn = [afterUser, afterAnswer];
    const texts = [beforeUser, ...turn, ...turn, end];
    const holds =
      around("user", "assistant", "user", "assistant", "user").join(MARK) === texts.join(MARK);
    if (holds && !/\{\{|"""/.test([beforeSystem, afterSystem, ...texts].join(" "))) {
      return "{{ range $i, $_ := .Messages }}" +
        `{{ if eq .Role "system" }}${beforeSystem}{{ .Content }}${afterSystem}` +
        `{{ else if eq .Role "assistant" }}{{ .Content }}${afterAnswer}` +
        `{{ else }}{{ if eq $i 0 }}${beforeUser}{{ end }}{{ .Content }}` +
        `{{ if eq (len (slice $.Messages $i)) 1 }}${end}{{ else }}${afterUser}{{ end }}` +
        "{{ end }}{{ end }}";
    }
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
  }
  warn("The chat template is not a plain one, so the Modelfile leaves it to Ollama to choose one");
}

function spell(tokenizer: Tokenizer, tokens: number[]): string {
  return new TextDecoder().decode(
    Uint8Array.from(tokens.flatMap((id) => [...tokenizer.tokenBytes(id)])),
  );
}
