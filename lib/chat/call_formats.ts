/** How models write tool calls. A grammar and a reader are made from each row. */

/**
 * A model may leave out any space or line break in these texts, unless they are called exact.
 * A `*` stands for a word that Lathe has no use for, such as the call's number.
 */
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
  /** Stands before and after a string, which has no escapes. Keys have no quotes. */
  quote?: string;
  /** Arguments are Python's keyword arguments, whose values may also be written as JSON. */
  python?: true;
  /** The template sorts the keys of schemas and of arguments, so its models write them so. */
  sortsKeys?: true;
  /** What gives the template away, where it does not write calls as its models do. */
  sign?: string;
  /** Ids have nine letters or digits, and the assistant speaks between a result and the user. */
  mistralRules?: true;
}

const NAMED_JSON: CallFormat["call"] = ['{"name": "', '", "arguments": ', "}"];

function jsonList(marker: string, end: string): CallFormat {
  return { marker, open: `${marker}[`, call: NAMED_JSON, separator: ", ", close: `]${end}` };
}

function dsml(list: string): CallFormat {
  return {
    marker: `<｜DSML｜${list}>`,
    open: `<｜DSML｜${list}>`,
    call: ['\n<｜DSML｜invoke name="', '">', "\n</｜DSML｜invoke>"],
    separator: "",
    close: `\n</｜DSML｜${list}>`,
    argument: ['\n<｜DSML｜parameter name="', '" string="*', '">', "</｜DSML｜parameter>"],
  };
}

const FORMATS = {
  hermes: {
    marker: "<tool_call>",
    call: ['<tool_call>\n{"name": "', '", "arguments": ', "}\n</tool_call>"],
    separator: "\n",
  },
  mistral: {
    marker: "[TOOL_CALLS]",
    call: ["[TOOL_CALLS]", "[ARGS]", ""],
    separator: "",
    mistralRules: true,
  },
  mistral_list: { ...jsonList("[TOOL_CALLS]", ""), open: "[TOOL_CALLS] [", mistralRules: true },
  nemotron: jsonList("<TOOLCALL>", "</TOOLCALL>"),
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
  gemma4: {
    marker: "<|tool_call>",
    call: ["<|tool_call>call:", "", "<tool_call|>"],
    separator: "",
    quote: '<|"|>',
    sortsKeys: true,
  },
  harmony: {
    marker: "<|channel|>commentary",
    call: ["<|channel|>commentary to=functions.", " <|constrain|>json<|message|>", ""],
    sign: "<|channel|>commentary json<|message|>",
  },
  seed: {
    marker: "<seed:tool_call>",
    call: ["<seed:tool_call>\n<function=", ">", "\n</function>\n</seed:tool_call>"],
    separator: "\n",
    argument: ["\n<parameter=", "", ">", "</parameter>"],
  },
  minimax_m1: {
    marker: "<tool_calls>",
    open: "<tool_calls>\n",
    call: NAMED_JSON,
    separator: "\n",
    close: "\n</tool_calls>",
  },
  minimax_m2: {
    marker: "<minimax:tool_call>",
    open: "<minimax:tool_call>",
    call: ['\n<invoke name="', '">', "\n</invoke>"],
    separator: "",
    close: "\n</minimax:tool_call>",
    argument: ['\n<parameter name="', "", '">', "</parameter>"],
  },
  deepseek_v3_2: dsml("function_calls"),
  deepseek_v4: dsml("tool_calls"),
  kimi_k2: {
    marker: "<|tool_calls_section_begin|>",
    open: "<|tool_calls_section_begin|>",
    call: ["<|tool_call_begin|>functions.", ":*<|tool_call_argument_begin|>", "<|tool_call_end|>"],
    separator: "",
    close: "<|tool_calls_section_end|>",
  },
  cohere: {
    marker: "<|START_ACTION|>",
    open: "<|START_ACTION|>[",
    call: ['\n    {"tool_call_id": "*", "tool_name": "', '", "parameters": ', "}"],
    separator: ",",
    close: "\n]<|END_ACTION|>",
  },
  solar: {
    marker: "<|tool_calls|>",
    open: "<|tool_calls|>",
    call: ["<|tool_call:begin|>*<|tool_call:name|>", "<|tool_call:args|>", "<|tool_call:end|>"],
    separator: "",
  },
  hy3: {
    marker: "<tool_calls:opensource>",
    open: "<tool_calls:opensource>",
    call: ["\n<tool_call:opensource>", "<tool_sep:opensource>", "\n</tool_call:opensource>"],
    separator: "",
    close: "\n</tool_calls:opensource>",
    argument: [
      "\n<arg_key:opensource>",
      "</arg_key:opensource>\n",
      "<arg_value:opensource>",
      "</arg_value:opensource>",
    ],
  },
  apertus: {
    marker: "<|tools_prefix|>",
    open: "<|tools_prefix|>[",
    call: ['{"', '": ', "}"],
    separator: ", ",
    close: "]<|tools_suffix|>",
  },
  apriel: jsonList("<tool_calls>", "</tool_calls>"),
  firefunction: { ...jsonList("functools", ""), marker: "functools[" },
  functionary: { marker: "<function=", call: ["<function=", ">", "</function>"], separator: "" },
  gigachat: { marker: "<|function_call|>", open: "<|function_call|>", call: NAMED_JSON },
  lfm2: {
    marker: "<|tool_call_start|>",
    open: "<|tool_call_start|>[",
    call: ["", "(", ")"],
    separator: ", ",
    close: "]<|tool_call_end|>",
    python: true,
    sign: "List of tools: ",
  },
  olmo3: {
    marker: "<function_calls>",
    open: "<function_calls>",
    call: ["", "(", ")"],
    separator: "\n",
    close: "</function_calls>",
    python: true,
  },
  // Last, since a call with no marker may be part of another's.
  llama3: { call: ['{"name": "', '", "parameters": ', "}"] },
} satisfies Record<string, CallFormat>;

export type CallFormatName = keyof typeof FORMATS;
export const CALL_FORMATS: Record<CallFormatName, CallFormat> = FORMATS;

/** From JSON's words to Python's. */
export const PYTHON_WORDS = new Map([["true", "True"], ["false", "False"], ["null", "None"]]);

const NUMERAL = String.raw`^-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?$`;
/** Between tags a string has no quotes. These patterns tell the other JSON types from it. */
export const BARE_JSON: Record<string, string> = {
  object: String.raw`^\{`,
  array: String.raw`^\[`,
  number: NUMERAL,
  integer: NUMERAL,
  boolean: "^(true|false)$",
  null: "^null$",
};

/** A text of a format, piece by piece. */
export function looseParts<T>(
  text: string,
  exact: (text: string) => T,
  optional: (space: string) => T,
  word: () => T,
): T[] {
  return text.split(/([\s*])/)
    .map((piece, index) => piece === "*" ? word() : index % 2 ? optional(piece) : exact(piece));
}

/** A text of a format, as the source of a regular expression. */
export function loosePattern(text = ""): string {
  return looseParts(text, RegExp.escape, (space) => `${space}?`, () => "\\w+").join("");
}
