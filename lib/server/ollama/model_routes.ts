// The routes that list and describe models. None of them loads one.
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { OpenAPIHono } from "@hono/zod-openapi";
import { z } from "zod";
import { readJson } from "../../base/files.ts";
import { THINKING_FORMATS } from "../../chat/thinking_formats.ts";
import { readChatTemplate } from "../../model/tokenizer.ts";
import { openGguf } from "../../runtimes/gguf/file.ts";
import type { Offer } from "../pool/offer.ts";
import type { ModelPool } from "../pool/pool.ts";
import { route } from "../routing.ts";
import { IGNORED } from "../unknown_fields.ts";

/** Ollama gives a model that never expires the longest duration that Go has. */
const FOR_EVER_MS = 2 ** 63 / 1e6;
const COUNT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const tag = "Ollama";

/** Older clients say `name`. */
export const NAMED_MODEL = z.object({ model: z.string().optional(), name: z.string().optional() });

const DETAILS = z.object({
  parent_model: z.string(),
  format: z.string(),
  family: z.string(),
  families: z.array(z.string()),
  parameter_size: z.string(),
  quantization_level: z.string(),
});
const LISTED = z.object({
  name: z.string(),
  model: z.string(),
  modified_at: z.string(),
  size: z.int(),
  digest: z.string(),
  details: DETAILS,
});
const LOADED = LISTED.extend({
  expires_at: z.string(),
  size_vram: z.int(),
  context_length: z.int(),
});

export function addModelRoutes(app: OpenAPIHono, pool: ModelPool): void {
  route(app, {
    method: "get",
    path: "/api/tags",
    summary: "The models that a request can name",
    tag,
    answer: z.object({ models: z.array(LISTED) }),
  }, async () => ({
    // Ollama's clients would take a reranker for a model that can chat.
    models: (await pool.list()).filter(({ kind }) => kind !== "reranking").map(listed),
  }));

  route(app, {
    method: "get",
    path: "/api/ps",
    summary: "The models that are in memory",
    tag,
    answer: z.object({ models: z.array(LOADED) }),
  }, () => ({
    models: pool.loaded.map(({ offer, model: { info }, memoryBytes, expiresMs }) => {
      const size = Math.round(memoryBytes || offer.bytes);
      return {
        ...listed(offer),
        size,
        size_vram: Math.round(size * (info?.gpuShare ?? 0)),
        expires_at: new Date(Math.min(expiresMs, Date.now() + FOR_EVER_MS)).toISOString(),
        context_length: info?.contextTokens ?? 0,
      };
    }),
  }));

  route(app, {
    method: "post",
    path: "/api/show",
    summary: "What a model is, and what it can do",
    tag,
    body: NAMED_MODEL.extend({
      verbose: IGNORED,
      system: IGNORED,
      template: IGNORED,
      options: IGNORED,
    }),
    example: { model: pool.exampleName() },
    lenient: true,
    answer: z.object({
      modified_at: z.string(),
      details: DETAILS,
      template: z.string().describe("In Jinja"),
      model_info: z.record(z.string(), z.unknown()),
      capabilities: z.array(z.string()),
    }),
  }, async (_, body) => {
    const offer = await pool.find(body.model || body.name);
    // The cause would name a path. A request that loads the model learns what is wrong with it.
    const facts: Facts = offer.path ? await readFacts(offer.path).catch(() => ({})) : {};
    const { template = "", contextTokens, width } = facts;
    const { details, modified_at } = listed(offer);
    const served = pool.loaded.find((each) => each.offer.name === offer.name)?.model.info;
    const thinks = Object.keys(THINKING_FORMATS).some((sign) => template.includes(sign));
    return {
      modified_at,
      details,
      template,
      model_info: {
        "general.architecture": details.family,
        "general.basename": offer.name,
        "general.parameter_count": offer.parameters,
        [`${details.family}.context_length`]: served?.contextTokens ?? contextTokens,
        [`${details.family}.embedding_length`]: width,
      },
      capabilities: offer.kind === "language"
        ? ["completion", "tools", ...thinks ? ["thinking"] : []]
        : [offer.kind],
    };
  });
}

function listed(offer: Offer): z.infer<typeof LISTED> {
  const { family = "unknown", parameters } = offer;
  // Ollama lists every name with its tag, and clients add one before they compare.
  const name = offer.name.includes(":") ? offer.name : `${offer.name}:latest`;
  return {
    name,
    model: name,
    modified_at: offer.modified,
    size: offer.bytes,
    digest: offer.digest,
    details: {
      parent_model: "",
      format: offer.runtime,
      family,
      families: [family],
      parameter_size: parameters ? COUNT.format(parameters) : "",
      quantization_level: offer.precision.toUpperCase(),
    },
  };
}

interface Facts {
  template?: string;
  contextTokens?: number;
  width?: number;
}

/** From a GGUF file's header, or from the small files of a folder. */
async function readFacts(path: string): Promise<Facts> {
  if ((await Deno.stat(path)).isFile) {
    const file = openGguf(path);
    return {
      template: file.metadata.get("tokenizer.chat_template") as string | undefined,
      contextTokens: file.number("context_length"),
      width: file.number("embedding_length"),
    };
  }
  const configPath = join(path, "config.json");
  const config = Object(existsSync(configPath) && await readJson(configPath));
  return {
    template: await readChatTemplate(path),
    contextTokens: config.max_position_embeddings ?? config.n_positions,
    width: config.hidden_size ?? config.n_embd,
  };
}
