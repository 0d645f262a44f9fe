/** How models mark their thinking. */

export interface ThinkingFormat {
  open: string;
  close: string;
  /** Texts that the model puts around its answer, and that are no part of it. */
  answerOpen?: string;
  answerClose?: string;
}

/** Any model may write this, whatever its template knows. */
export const THINK: ThinkingFormat = { open: "<think>", close: "</think>" };

/** Those that a trial of the template does not show. The key is a text that the template holds. */
export const THINKING_FORMATS: Record<string, ThinkingFormat> = {
  // Gemma 4
  "<|channel>": { open: "<|channel>thought\n", close: "<channel|>" },
  // Magistral and Ministral 3
  "[THINK]": { open: "[THINK]", close: "[/THINK]" },
  // gpt-oss
  "<|channel|>analysis": {
    open: "<|channel|>analysis<|message|>",
    close: "<|end|><|start|>assistant",
    answerOpen: "<|channel|>final<|message|>",
  },
  // Solar Open
  "assistant<|think|>": {
    open: "<|think|>",
    close: "<|end|><|begin|>assistant",
    answerOpen: "<|content|>",
  },
  // Muse
  " to=self": {
    open: "to=self<|message|>",
    close: "<|eom|><|start|>assistant",
    answerOpen: "to=user<|message|>",
  },
  // Kimi K3
  "<|open|>": {
    open: "<|open|>think<|sep|>",
    close: "<|close|>think<|sep|>",
    answerOpen: "<|open|>response<|sep|>",
    answerClose: "<|close|>response<|sep|><|close|>message<|sep|>",
  },
  // Cohere's two generations
  "<|START_TEXT|>": {
    open: "<|START_THINKING|>",
    close: "<|END_THINKING|>",
    answerOpen: "<|START_TEXT|>",
    answerClose: "<|END_TEXT|>",
  },
  "<|START_THINKING|>": {
    open: "<|START_THINKING|>",
    close: "<|END_THINKING|>",
    answerOpen: "<|START_RESPONSE|>",
    answerClose: "<|END_RESPONSE|>",
  },
  // Apertus
  "<|inner_prefix|>": { open: "<|inner_prefix|>", close: "<|inner_suffix|>" },
  // Apriel
  "[BEGIN FINAL RESPONSE]": {
    open: "Here are my reasoning steps:\n",
    close: "[BEGIN FINAL RESPONSE]",
    answerClose: "[END FINAL RESPONSE]",
  },
  // Granite 3.3
  "<response></response>": { ...THINK, answerOpen: "<response>", answerClose: "</response>" },
  "</think>": THINK,
};
