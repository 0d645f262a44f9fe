import type { OpenAPIHono } from "@hono/zod-openapi";
import type { Delta } from "../../generate/protocol.ts";
import { totals, wholeChoices } from "../answer.ts";
import { isKept } from "../controls.ts";
import { ApiError } from "../errors.ts";
import { eventStream } from "../event_stream.ts";
import { generateChat } from "../generate.ts";
import type { ModelPool } from "../pool/pool.ts";
import { cacheScope } from "../guard.ts";
import { heldCharacters, KEPT } from "../limits.ts";
import { chatOfResponse } from "./responses_input.ts";
import { ResponseWriter } from "./responses_output.ts";
import { RESPONSE, RESPONSE_EVENT, RESPONSE_REQUEST } from "./responses_schemas.ts";
import { route } from "../routing.ts";
import { TextCache } from "../text_cache.ts";

export function addResponsesRoute(app: OpenAPIHono, pool: ModelPool): void {
  // By default the AI SDK sends an earlier answer as a reference, so it could not take two turns.
  const { items } = heldCharacters(pool.memoryLimited);
  const recentItems = new TextCache(KEPT.items, items);
  route(app, {
    method: "post",
    path: "/v1/responses",
    summary: "Answer a conversation, as items",
    tag: "OpenAI",
    body: RESPONSE_REQUEST,
    example: {
      model: pool.exampleName(),
      input: "What is the capital of France?",
      max_output_tokens: 32,
    },
    lenient: true,
    answer: RESPONSE,
    event: RESPONSE_EVENT,
  }, async (c, body) => {
    const model = await pool.use(c, body.model);
    const scope = cacheScope(c, body.cache_salt);
    const generation = await generateChat(c, model, body, {
      chat: chatOfResponse(c, body, (id) => recentItems.get(scope + id)),
      maxTokens: body.max_output_tokens ?? body.max_tokens,
      logprobs: body.top_logprobs ||
        (body.include?.includes("message.output_text.logprobs") ? 0 : undefined),
      stream: body.stream,
    });
    const writer = new ResponseWriter(body, model.options.name);
    const reader = generation.newReader();
    const write = (delta: Delta) => {
      writer.write(reader.read(delta), delta.logprobs);
      return writer.takeEvents();
    };
    const finish = () => {
      writer.finish(generation.exchange.finishes[0].reason, totals(generation));
      for (const item of isKept(body) ? writer.response.output : []) {
        recentItems.add(scope + item.id, JSON.stringify(item));
      }
      return writer.takeEvents();
    };
    if (body.stream) {
      return eventStream(c, generation.exchange, {
        start: writer.takeEvents(),
        keepAlive: () => writer.keepAlive(),
        delta: write,
        end: finish,
        failure(error) {
          writer.fail(error);
          return writer.takeEvents();
        },
      });
    }
    (await wholeChoices(generation)).forEach(write);
    finish();
    return writer.response;
  });
  for (const path of ["/v1/responses/:id{resp_.*}", "/v1/conversations/*"]) {
    app.all(path, () => {
      throw new ApiError(404, "not_stored", "Lathe stores no responses or conversations");
    });
  }
}
