/** How models write tool calls and thinking. A grammar and a reader are made from each row. */

export const THINK = { open: "<think>", close: "</think>" };

/** A model may leave out any space or line break in these texts, unless they are called exact. */
export interface CallFormat {
  /** What begins the calls, after any text. Without it, a reply is either a call or text. */
  marker?: string;
  open?: string;
  call: [beforeName: string, beforeArguments: string, afterArguments: string];
  /** Absent where a turn has only one call. */
  separator?: string;
  close?: string;
  /** Each argument stands between tags, in place of a JSON object. The last two are exact. */
  argument?: [beforeKey: string, afterKey: string, beforeValue: string, afterValue: string];
  /** Ids have nine letters or digits, and the assistant speaks between a result and the user. */
  mistralRules?: true;
}

const FORMATS = {
  hermes: {
    marker: "<tool_call>",
    call: ['<tool_call>\n{"name": "', '", "arguments": ', "}\n</tool_call>"],
    separator: "\n",
  },
  llama3: { call: ['{"name": "', '", "parameters": ', "}"] },
  mistral: {
    marker: "[TOOL_CALLS]",
    call: ["[TOOL_CALLS]", "[ARGS]", ""],
    separator: "",
    mistralRules: true,
  },
  mistral_list: {
    marker: "[TOOL_CALLS]",
    open: "[TOOL_CALLS] [",
    call: ['{"name": "', '", "arguments": ', "}"],
    separator: ", ",
    close: "]",
    mistralRules: true,
  },
  nemotron: {
    marker: "<TOOLCALL>",
    open: "<TOOLCALL>[",
    call: ['{"name": "', '", "arguments": ', "}"],
    separator: ", ",
    close: "]</TOOLCALL>",
  },
  qwen_xml: {
    marker: "<tool_call>",
    call: ["<tool_call>\n<function=", ">", "\n</function>\n</tool_call>"],
    separator: "\n",
    argument: ["\n<parameter=", "", ">\n", "\n</parameter>"],
  },
  glm: {
    marker: "<tool_call>",
    call: ["<tool_call>", "", "\n</tool_call>"],
    separator: "\n",
    argument: ["\n<arg_key>", "</arg_key>\n", "<arg_value>", "</arg_value>"],
  },
} satisfies Record<string, CallFormat>;

export type CallFormatName = keyof typeof FORMATS;
export const CALL_FORMATS: Record<CallFormatName, CallFormat> = FORMATS;

const MARKUP = new Set(JSON.stringify([THINK, FORMATS]).match(/<\/?\w+>|\[[A-Z_]+\]/g));

/** Some models make special tokens of these, yet grammars and readers need their text. */
export function isMarkup(spelling: string): boolean {
  return MARKUP.has(spelling);
}

/** A text of a format, piece by piece. */
export function looseParts<T>(
  text: string,
  exact: (text: string) => T,
  optional: (space: string) => T,
): T[] {
  return text.split(/(\s)/).map((piece, index) => index % 2 ? optional(piece) : exact(piece));
}
