import type { OpenAPIHono } from "@hono/zod-openapi";
import { z } from "zod";
import type { Delta } from "../../generate/protocol.ts";
import { totals, wholeChoices } from "../answer.ts";
import type { Served } from "../api.ts";
import { ApiError } from "../errors.ts";
import { eventStream, namedEvent } from "../event_stream.ts";
import { countTokens, generateChat } from "../generate.ts";
import { route } from "../routing.ts";
import { errorEvent } from "./errors.ts";
import { chatOfMessages } from "./input.ts";
import { MessageWriter } from "./output.ts";
import { COUNT_REQUEST, MESSAGE, MESSAGE_EVENT, MESSAGES_REQUEST } from "./schemas.ts";

const tag = "Anthropic";

export function addAnthropicRoutes(app: OpenAPIHono, { pool }: Served): void {
  const example = {
    model: pool.exampleName(),
    messages: [{ role: "user" as const, content: "What is the capital of France?" }],
  };
  route(app, {
    method: "post",
    path: "/v1/messages",
    summary: "Answer a conversation, as blocks",
    tag,
    body: MESSAGES_REQUEST,
    example: { ...example, max_tokens: 32 },
    lenient: true,
    answer: MESSAGE,
    event: MESSAGE_EVENT,
  }, async (c, body) => {
    c.header("Request-Id", c.get("requestId"));
    const chat = chatOfMessages(c, body);
    const model = await pool.use(c, body.model);
    const controls = { ...body, stop: body.stop_sequences ?? body.stop };
    const generation = await generateChat(c, model, controls, {
      chat,
      maxTokens: body.max_tokens,
      stream: body.stream,
    });
    const writer = new MessageWriter(body, model.options.name, generation.accepted.promptTokens);
    const reader = generation.newReader("toolu_");
    const write = (delta: Delta) => {
      for (const event of reader.read(delta)) writer.write(event);
      if (delta.finish) writer.finish(delta.finish, totals(generation));
      return writer.takeEvents();
    };
    if (body.stream) {
      return eventStream(c, generation.exchange, {
        start: writer.takeEvents(),
        keepAlive: () => namedEvent({ type: "ping" }),
        delta: write,
        failure: (error) => namedEvent(errorEvent(error)),
      });
    }
    (await wholeChoices(generation)).forEach(write);
    return writer.message;
  });

  route(app, {
    method: "post",
    path: "/v1/messages/count_tokens",
    summary: "Count the tokens of a conversation's prompt",
    tag,
    body: COUNT_REQUEST,
    example,
    lenient: true,
    answer: z.object({ input_tokens: z.int() }),
  }, async (c, body) => {
    const chat = chatOfMessages(c, body);
    return { input_tokens: await countTokens(c, await pool.use(c, body.model), chat) };
  });

  app.all("/v1/messages/batches/*", () => {
    throw new ApiError(404, "not_stored", "Lathe stores no batches: send each message by itself");
  });
}
