// Asks a server whose failures may pass, and which may lack some of OpenAI's parameters.
import { setTimeout as sleep } from "node:timers/promises";
import { InputError } from "../base/errors.ts";
import { noteOnce } from "../base/progress.ts";
import type { Message } from "../chat/conversation.ts";
import {
  type Asker,
  BUSY_STATUSES,
  serverAsker,
  type ServerOptions,
  type Unanswered,
} from "../measure/asking.ts";
import { type Endpoint, modelsAt } from "../measure/chat_client.ts";
import { listed } from "../model/example_layout.ts";
import type { Example } from "../model/examples.ts";

/** The waits before a request that failed is sent again. */
const RETRY_MS = [250, 2000];
/** The fault is in the request, so it would be refused again. */
export const REFUSED_STATUSES = [400, 403, 413, 422];

type Body = Record<string, unknown>;

/** What to send once a server has refused a request in words that match. */
const FALLBACKS: { refusal: RegExp; note: string; adapt(body: Body): Body }[] = [
  {
    refusal: /max_completion_tokens/,
    note: "max_tokens",
    adapt: ({ max_tokens, ...body }) => ({ ...body, max_completion_tokens: max_tokens }),
  },
  {
    refusal: /temperature/,
    note: "a temperature",
    adapt: ({ temperature: _, ...body }) => body,
  },
  {
    refusal: /response_format|json_schema/,
    note: "this schema, which goes into the prompt instead",
    adapt({ response_format: format, ...body }) {
      const schema = (format as { json_schema?: { schema: unknown } })?.json_schema?.schema;
      if (schema === undefined) return body;
      const told = `Answer only with JSON that fits this JSON Schema: ${JSON.stringify(schema)}`;
      const [first, ...rest] = body.messages as Message[];
      const messages = first.role === "system"
        ? [{ ...first, content: `${first.content}\n\n${told}` }, ...rest]
        : [{ role: "system", content: told }, first, ...rest];
      return { ...body, messages };
    },
  },
];

/** A hosted service lists many models, at many prices, so only a sole one is taken unnamed. */
export async function soleModelAt(endpoint: Endpoint): Promise<string | undefined> {
  const models = await modelsAt(endpoint);
  if (models.length <= 1) return models[0];
  throw new InputError(
    `${endpoint.url} has ${models.length} models. Name one with --teacher-model: ${listed(models)}`,
  );
}

export function serverTeacher(
  endpoint: Endpoint,
  rows: readonly Example[],
  options: ServerOptions,
): Asker {
  const taken = new Set<typeof FALLBACKS[number]>();
  const asker = serverAsker(endpoint, rows, {
    ...options,
    adapt: (body) =>
      [...taken].reduce<Body>((each, { adapt }) => adapt(each), { ...body, stream: false }),
  });
  const ask = async (row: Example) => {
    for (let retries = 0;;) {
      const untried = FALLBACKS.filter((each) => !taken.has(each));
      try {
        return await asker.ask(row);
      } catch (error) {
        const { reason, status } = error as Unanswered;
        const fallback = REFUSED_STATUSES.includes(status!) &&
          untried.find(({ refusal }) => refusal.test(reason));
        if (fallback) {
          noteOnce(`The teacher does not take ${fallback.note}`);
          taken.add(fallback);
        } else if (reason && mayPass(status) && retries < RETRY_MS.length) {
          await sleep(RETRY_MS[retries++]);
        } else throw error;
      }
    }
  };
  return { ...asker, ask };
}

/** With no status, the request timed out or its connection broke. */
export function mayPass(status?: number): boolean {
  return !status || status === 408 || status >= 500 && !BUSY_STATUSES.includes(status);
}
