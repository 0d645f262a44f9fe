/** Renders a model's Jinja template, after finding out by trial what it can take. */
import { Template } from "@huggingface/jinja";
import { CALL_FORMATS, type CallFormatName } from "./call_formats.ts";
import { type Message, type Tool, withCallsAsText, withNativeCalls } from "./conversation.ts";
import { withoutSystemTurns } from "./conversation.ts";

const USER: Message = { role: "user", content: "Hello" };
const TOOL = {
  name: "probe_tool",
  description: "probe_description",
  parameters: {
    type: "object",
    properties: { probe_key: { type: "string", description: "A key" } },
    required: ["probe_key"],
  },
};
const ROUND_TRIP: Message[] = [
  USER,
  {
    role: "assistant",
    content: "",
    tool_calls: [{ function: { name: TOOL.name, arguments: { probe_key: "a" } } }],
  },
  { role: "tool", content: "probe_result" },
];

export class ChatTemplate {
  /** Undefined if it does not write tools, calls and results in a format that Lathe knows. */
  readonly #callFormat?: CallFormatName;
  readonly #template: Template;
  readonly #hasSystemTurn: boolean;
  /** Python's Jinja takes an undefined list for an empty one, and some templates count on that. */
  readonly #noTools?: [];

  /** `constants` are variables of every rendering, such as `bos_token`. */
  constructor(source: string, private readonly constants: object) {
    this.#template = new Template(source);
    if (this.#trial([USER]) === undefined) this.#noTools = [];
    const system: Message = { role: "system", content: "probe_system" };
    this.#hasSystemTurn = !!this.#trial([system, USER])?.includes(system.content);
    const text = this.#trial(withNativeCalls(ROUND_TRIP, CALL_FORMATS.mistral), [TOOL]);
    this.#callFormat = text ? callFormatOf(text) : undefined;
  }

  /** `prepare` sees the messages and tools once they have the shape that this template takes. */
  render(
    messages: Message[],
    tools: Tool[] = [],
    prepare: (variables: object) => object,
  ): { text: string; callFormat?: CallFormatName } {
    const text = (shaped: Message[], tools: Tool[]) =>
      this.#text(prepare({
        messages: this.#hasSystemTurn ? shaped : withoutSystemTurns(shaped),
        tools: this.#wrapped(tools),
      }));
    const callFormat = this.#callFormat;
    try {
      if (callFormat) {
        return {
          text: text(withNativeCalls(messages, CALL_FORMATS[callFormat]), tools),
          callFormat,
        };
      }
    } catch (error) {
      // Some templates walk a tool's schema, and trip over parts of it.
      if (!tools.length) throw error;
    }
    return { text: text(withCallsAsText(messages, tools), []) };
  }

  #text(variables: object): string {
    return this.#template.render({ ...variables, ...this.constants, add_generation_prompt: true });
  }

  #wrapped(tools: Tool[]): object[] | undefined {
    if (!tools.length) return this.#noTools;
    return tools.map(({ strict: _, ...tool }) => ({ type: "function", function: tool }));
  }

  #trial(messages: Message[], tools: Tool[] = []): string | undefined {
    try {
      return this.#text({ messages, tools: this.#wrapped(tools) });
    } catch {
      return undefined;
    }
  }
}

function callFormatOf(rendered: string): CallFormatName | undefined {
  const has = (text: string) => rendered.replace(/\s/g, "").includes(text.replace(/\s/g, ""));
  if (!has(TOOL.description) || !has("probe_result")) return undefined;
  // A format with no marker goes last, since its call may be part of another's.
  const names = (Object.keys(CALL_FORMATS) as CallFormatName[])
    .sort((a, b) => Number(!CALL_FORMATS[a].marker) - Number(!CALL_FORMATS[b].marker));
  return names.find((name) => {
    const { open = "", call: [beforeName, beforeArguments], argument } = CALL_FORMATS[name];
    return has(open + beforeName + TOOL.name) &&
      has(`${beforeArguments}${argument?.[0] ?? '{"'}probe_key`);
  });
}
