/** Renders a model's Jinja template, after finding out by trial what it can take. */
import {
  CALL_FORMATS,
  type CallFormat,
  type CallFormatName,
  loosePattern,
} from "./call_formats.ts";
import { type Chat, type Effort, EFFORTS, type Message, type Tool } from "./conversation.ts";
import { strftime } from "./jinja/builtins.ts";
import { compileTemplate, type Render } from "./jinja/render.ts";
import {
  withCallsAsText,
  withCallsInContent,
  withNativeCalls,
  withOneSystemTurn,
} from "./reshape.ts";
import { withoutSystemTurns, withResultsFirst } from "./reshape.ts";
import { THINKING_FORMATS, type ThinkingFormat } from "./thinking_formats.ts";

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

const THOUGHT: Message[] = [
  USER,
  { role: "assistant", content: "probe_answer", reasoning_content: "probe_thought" },
];
const HERMES_CALL = /<tool_call>\s*\{\s*"name"[^}]*"arguments"/;
const TAG = String.raw`(<[^<>\s]+>|\[[^[\]\s]+\])`;
/** From the least change to the most. */
const SYSTEM_SHAPES: ((messages: Message[]) => Message[])[] = [
  (messages) => messages,
  withOneSystemTurn,
  (messages) => withoutSystemTurns(withOneSystemTurn(messages), 1),
  (messages) => withoutSystemTurns(messages, 0),
];
/** A noncharacter, which shows where the last message ends. */
const END = "\uFDD1";

export class ChatTemplate {
  /** Undefined if it does not write tools, calls and results in a format that Lathe knows. */
  readonly callFormat?: CallFormatName;
  readonly thinkingFormat?: ThinkingFormat;
  readonly #render: Render;
  /** LFM2's first templates list tools, but pass over a message's calls. */
  readonly #dropsCalls: boolean;
  /** SmolLM3's lists tools and asks for Hermes's calls, but passes over those that were made. */
  readonly #asksForHermes: boolean;
  /** FireFunction's template cannot do without the variables `functions` and `datetime`. */
  readonly #wantsFunctions: boolean = false;

  /** `constants` are variables of every rendering, such as `bos_token`. */
  constructor(source: string, private readonly constants: object) {
    this.#render = compileTemplate(source);
    this.#wantsFunctions = !this.#trial({ messages: [USER] });
    const messages = withNativeCalls(ROUND_TRIP, CALL_FORMATS.mistral);
    const roundTrip = this.#trial({ messages, tools: [TOOL] });
    this.callFormat = callFormatOf(roundTrip);
    this.#dropsCalls = this.callFormat === "lfm2" && !roundTrip.includes(`${TOOL.name}(`);
    const offer = this.#trial({ messages: [USER], tools: [TOOL] });
    this.#asksForHermes = offer.includes(TOOL.description) && HERMES_CALL.test(offer);
    const variables = { enable_thinking: true, thinking: true };
    const [, open, close] = this.#trial({ messages: THOUGHT, variables, continues: true })
      .match(`${TAG}\\s*probe_thought\\s*${TAG}\\s*probe_answer`) ?? [];
    const known = Object.entries(THINKING_FORMATS).find(([sign]) => source.includes(sign))?.[1];
    this.thinkingFormat = !open || known?.close === close ? known : { open, close };
  }

  /** `mask` is applied to each text of the chat. */
  render(chat: Chat, mask?: (text: string) => string): string {
    const reasoning_effort = chat.effort && this.#nearestEffort(chat.effort);
    chat = { ...chat, variables: { reasoning_effort, ...chat.variables } };
    const [messages, tools = []] = [withResultsFirst(chat.messages), chat.tools];
    const { callFormat } = this;
    const shaped = (messages: Message[], shape: typeof SYSTEM_SHAPES[0]): Chat =>
      callFormat
        ? { ...chat, messages: this.#withCalls(shape(messages), CALL_FORMATS[callFormat]) }
        : { ...chat, messages: shape(messages), tools: this.#asksForHermes ? tools : [] };
    // A template that knows no tools ignores them. One that refuses them is taken at its word.
    if (!callFormat && tools.length) this.#complete({ messages: [USER], tools: [TOOL] });
    const plain = callFormat
      ? messages
      : withCallsAsText(messages, this.#asksForHermes ? [] : tools);
    // Which system messages a template drops may depend on all else in the chat.
    const probes = plain.map((message, at) =>
      message.role === "system" ? { ...message, content: `probe_system_${at}_` } : message
    );
    const systems = probes.filter(({ role }) => role === "system");
    const shape = SYSTEM_SHAPES.find((shape) => {
      const text = systems.length ? this.#trial(shaped(probes, shape)) : "";
      return systems.every(({ content }) => text.includes(content));
    });
    return this.#complete(shaped(plain, shape ?? SYSTEM_SHAPES.at(-1)!), mask);
  }

  #withCalls(messages: Message[], format: CallFormat): Message[] {
    const linked = withNativeCalls(messages, format);
    return this.#dropsCalls ? withCallsInContent(linked, format) : linked;
  }

  /** Some templates refuse all but a few efforts. A budget holds the model to the one asked for. */
  #nearestEffort(effort: Effort): Effort | undefined {
    const at = EFFORTS.indexOf(effort);
    const wanted = at ? [...EFFORTS.slice(at), ...EFFORTS.slice(1, at).reverse()] : [effort];
    return wanted.find((reasoning_effort) =>
      this.#trial({ messages: [USER], variables: { reasoning_effort } })
    );
  }

  /** The APIs let a tool go without a description or parameters, and some templates do not. */
  #complete(chat: Chat, mask?: (text: string) => string): string {
    try {
      return this.#text(chat, mask);
    } catch (error) {
      if (!chat.tools?.length) throw error;
      return this.#text({ ...chat, tools: chat.tools.map(completed) }, mask);
    }
  }

  #text({ messages, tools = [], variables, continues }: Chat, mask?: (text: string) => string) {
    const listed = tools.map(({ strict: _, ...tool }) => ({ type: "function", function: tool }));
    const last = messages.at(-1)!;
    const text = this.#render(
      {
        documents: null,
        ...this.#wantsFunctions &&
          { functions: JSON.stringify(listed, null, 2), datetime: strftime("%b %d %Y") },
        ...variables,
        messages: continues
          ? messages.with(-1, { ...last, content: `${last.content}${END} ` })
          : messages,
        tools: listed.length ? listed : null,
        add_generation_prompt: !continues,
      },
      this.constants,
      mask,
    );
    if (!continues) return text;
    const end = text.lastIndexOf(END);
    if (end < 0) throw new Error("it leaves out the message that is to be continued");
    // A template that trims messages would have trimmed this one.
    return text[end + 1] === " " ? text.slice(0, end) : text.slice(0, end).trimEnd();
  }

  /** Empty if the template fails. */
  #trial(chat: Chat): string {
    try {
      return this.#complete(chat);
    } catch {
      return "";
    }
  }
}

function completed({ name, description = "", parameters }: Tool): Tool {
  return {
    name,
    description,
    parameters: { type: "object", properties: {}, ...parameters as object },
  };
}

function callFormatOf(rendered: string): CallFormatName | undefined {
  if (!rendered.includes(TOOL.description) || !rendered.includes("probe_result")) return undefined;
  const squeezed = (text: string) => text.replace(/\[CALL_ID\]\w+|\s/g, "");
  return (Object.keys(CALL_FORMATS) as CallFormatName[]).find((name) => {
    const { open = "", call: [beforeName, beforeArguments], argument, quote, python, sign } =
      CALL_FORMATS[name];
    if (sign) return rendered.includes(sign);
    const beforeKey = argument?.[0] ?? (quote ? "{" : python ? "" : '{"');
    const start = open + beforeName + TOOL.name + beforeArguments + beforeKey;
    return squeezed(rendered).match(loosePattern(squeezed(`${start}probe_key`)));
  });
}
