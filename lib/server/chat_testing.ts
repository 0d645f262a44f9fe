// A scripted chat model behind every API, and what its tests read from it.
import { says } from "../runtimes/scripted.ts";
import { scriptedServer, type TestOptions } from "./testing.ts";

const CUE = "<|im_start|>assistant\n";

/** It knows `<think>`, and shows earlier thinking. */
export const THINKING_TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n" +
  "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}" +
  `<|im_end|>\n{% endfor %}{% if add_generation_prompt %}${CUE}{% endif %}`;

export const CITY = {
  type: "object",
  properties: { city: { type: "string" }, id: { type: "integer" } },
  required: ["city"],
};

export function callText(name: string, json: string): string {
  return `<tool_call>\n{"name": "${name}", "arguments": ${json}}\n</tool_call>`;
}

/** Its model gives `state.reply` in each turn. `state.seen` is the last text that it went on from. */
export async function chatServer(reply: string, options: Partial<TestOptions> = {}) {
  let held: readonly number[] = [];
  const spell = (id: number) => ["<|im_start|>", "<|im_end|>"][id - 256] ?? String.fromCharCode(id);
  const state = {
    reply,
    get seen() {
      return held.map(spell).join("");
    },
  };
  const server = await scriptedServer({
    contextTokens: 2048,
    script: (tokens, tokenizer) => says(state.reply, CUE)(held = [...tokens], tokenizer),
    ...options,
  });
  const send = async (url: string | URL | Request, init?: RequestInit) =>
    await server.app.request(url, init);
  return { ...server, state, fetch: send };
}

/** The JSON of each server-sent event, or of each line. */
export async function eventsOf(response: Response) {
  const lines = (await response.text()).matchAll(/^(?:data: )?(\{.*)/gm);
  return [...lines].map(([, json]) => JSON.parse(json));
}
