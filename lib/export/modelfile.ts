// Writes Ollama's Modelfile, with the chat template turned from Jinja into Go's template language.
import { InputError } from "../base/errors.ts";
import { chatEncoder } from "../chat/chat.ts";
import { generationConfig } from "../model/sampling_defaults.ts";
import type { Tokenizer } from "../model/tokenizer.ts";
import { type Modelfile, PARAMETERS } from "../runtimes/gguf/modelfile.ts";

type Role = "system" | "user" | "assistant";

/** Stands for a message's text. No template holds it, or changes it. */
const MARK = "Zq7Xv";
/** Of generation_config.json: those that need no parameter. */
const IMPLIED = ["do_sample", "max_length", ...Object.values(PARAMETERS)];

/** @param own What the model had, if it came from Ollama. */
export function modelfile(
  tokenizer: Tokenizer,
  contextTokens?: number,
  own: Partial<Modelfile> = {},
): string {
  const config = generationConfig(tokenizer.sampling);
  const lost = Object.keys(config)
    .filter((key) => !IMPLIED.includes(key) && !["", "0"].includes(`${config[key]}`));
  if (lost.length) refuse(`Ollama has no parameter for the model's ${lost.join(", ")}`);
  const { temperature, stop = [], repetitionPenalty = 1 } = tokenizer.sampling ?? {};
  const given = Object.entries(PARAMETERS).map(([name, key]) => [name, config[key]]);
  const parameters = {
    ...Object.fromEntries(given),
    temperature,
    // Transformers counts every earlier token, and Ollama by default only the last few.
    repeat_last_n: config[PARAMETERS.repeat_last_n] ?? (repetitionPenalty === 1 ? undefined : -1),
    stop: [...new Set([...tokenizer.stopIds.map((id) => spell(tokenizer, [id])), ...stop])],
    num_ctx: contextTokens ?? own.params?.num_ctx,
  };
  const template = own.template ?? goTemplate({ ...tokenizer, leadingMessages: [] });
  return [
    "FROM ./model.gguf",
    ...template ? [`TEMPLATE ${quoted(template)}`] : [],
    ...own.system ? [`SYSTEM ${quoted(own.system)}`] : [],
    ...(own.messages ?? []).map(({ role, content }) => `MESSAGE ${role} ${quoted(content)}`),
    ...Object.entries(parameters).flatMap(([name, values]) =>
      [values ?? []].flat().map((value) =>
        `PARAMETER ${name} ${typeof value === "string" ? quoted(value) : value}`
      )
    ),
  ].join("\n") + "\n";
}

/**
 * Finds the text that the template puts between the messages of each two roles, by rendering marked
 * chats. Tools are not covered.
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
  const [beforeUser, end] = around("user");
  const literal = (text: string) =>
    /\{|"/.test(text) ? `{{ ${JSON.stringify(text).replaceAll('\\"', "\\u0022")} }}` : text;
  const [beforeSystem, afterSystem, ...turn] = around("system", "user", "assistant", "user");
  // A model that was trained for a task may read nothing but the user's last message.
  if (!turn.length) {
    return `{{ $text := "" }}{{ range .Messages }}{{ if eq .Role "user" }}{{ $text = .Content }}` +
      `{{ end }}{{ end }}${literal(beforeUser)}{{ $text }}${literal(end)}`;
  }
  const [afterUser, afterAnswer] = turn;
  const longer = [beforeUser, afterUser, afterAnswer, afterUser, afterAnswer, end];
  if (around("user", "assistant", "user", "assistant", "user").join(MARK) !== longer.join(MARK)) {
    refuse("the model's chat template writes some turns unlike others");
  }
  /** Where the template wants the user to speak first, the user says nothing. */
  const beforeFirstAnswer = (fallback: string, ...first: Role[]) => {
    try {
      const texts = around(...first, "assistant", "user");
      if (texts.length === first.length + 3) return texts[first.length];
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
    }
    return fallback + afterUser;
  };
  const byLast = (start: string, system: string, user: string, assistant: string) =>
    `{{ if eq $last "" }}${literal(start)}{{ else if eq $last "system" }}${literal(system)}` +
    `{{ else if eq $last "assistant" }}${literal(assistant)}{{ else }}${literal(user)}{{ end }}`;
  const toAnswer = [beforeFirstAnswer(beforeUser), beforeFirstAnswer(afterSystem, "system")];
  return `{{ $last := "" }}{{ if .System }}${literal(beforeSystem)}{{ .System }}` +
    `{{ $last = "system" }}{{ end }}{{ range .Messages }}{{ if ne .Role "system" }}` +
    `{{ if eq .Role "assistant" }}${byLast(toAnswer[0], toAnswer[1], afterUser, "\n\n")}` +
    `{{ else }}${byLast(beforeUser, afterSystem, "\n\n", afterAnswer)}{{ end }}` +
    `{{ .Content }}{{ $last = .Role }}{{ end }}{{ end }}` +
    // As in Ollama's own templates, the model goes on from a last message of its own.
    `{{ if ne $last "assistant" }}${literal(end)}{{ end }}`;
}

function quoted(text: string): string {
  if (text.includes('"""')) refuse("a Modelfile cannot hold three quotes in a row");
  return /["\n]/.test(text) ? `"""${text}"""` : `"${text}"`;
}

function refuse(fault: string): never {
  throw new InputError(
    `Cannot write a Modelfile: ${fault}. Export without --for ollama, and write one by hand`,
  );
}

function spell(tokenizer: Tokenizer, tokens: number[]): string {
  return new TextDecoder().decode(
    Uint8Array.from(tokens.flatMap((id) => [...tokenizer.tokenBytes(id)])),
  );
}
