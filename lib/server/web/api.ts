import { existsSync } from "node:fs";
import type { OpenAPIHono } from "@hono/zod-openapi";
import manifest from "../../../package.json" with { type: "json" };
import { choicePath, soundResult } from "../../optimize/choice.ts";
import type { Served } from "../api.ts";
import { ApiError } from "../errors.ts";
import { CHAT_PAGES, requireOwner } from "../guard.ts";
import { type ChatPage, chatPage } from "./chat_page.ts";

const docsPage = (root: string) =>
  `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Lathe API</title>
<base href="${root}">
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css">
<div id="api"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({ url: "openapi.json", dom_id: "#api", validatorUrl: null })</script>
</html>`;
const ASSETS = { "swagger-ui.css": "text/css", "swagger-ui-bundle.js": "text/javascript" };

export function addWebRoutes(app: OpenAPIHono, served: Served): void {
  addChatRoutes(app, served);
  addDocsRoutes(app, served);
}

function addChatRoutes(app: OpenAPIHono, served: Served): void {
  const reportPath = async () => {
    const { onDemand, loaded } = served.pool;
    const { choice, report } = served.result ?? await soundResult(choicePath()) ?? {};
    const isServed = served.result || onDemand ||
      loaded.some(({ offer }) => choice && offer.path === choice.path);
    return isServed && report && existsSync(report) ? report : undefined;
  };
  let page: Promise<ChatPage> | undefined;
  app.on("GET", CHAT_PAGES, async (c) => {
    const { html, policy } = await (page ??= chatPage());
    c.header("Content-Security-Policy", policy);
    return c.html(html(rootFrom(c.req.path), !!await reportPath().catch(() => undefined)));
  });
  app.get("/report", async (c) => {
    // It may quote the prompts that the choice was judged on.
    requireOwner(c, served);
    const path = await reportPath();
    if (!path) throw new ApiError(404, "not_found", "No choice with a report is served");
    // As an origin of its own, it cannot read the key that the chat page keeps.
    c.header("Content-Security-Policy", "sandbox allow-scripts allow-downloads allow-popups");
    return c.html(await Deno.readTextFile(path));
  });
}

/** Links are relative, since a proxy may serve Lathe under a path of its own. */
function rootFrom(path: string): string {
  return /.\/$/.test(path) ? "../" : "./";
}

/** The OpenAPI document, and a page for it that needs no other server. */
function addDocsRoutes(app: OpenAPIHono, { needsKey }: Served): void {
  app.openAPIRegistry.registerComponent("securitySchemes", "key", {
    type: "http",
    scheme: "bearer",
  });
  let document: object | undefined;
  app.get("/openapi.json", (c) =>
    c.json(
      document ??= app.getOpenAPI31Document({
        openapi: "3.1.0",
        info: { title: "Lathe", version: manifest.version },
        security: needsKey ? [{ key: [] }] : [],
      }),
    ));
  app.on("GET", ["/docs", "/docs/"], (c) => c.html(docsPage(rootFrom(c.req.path))));
  for (const [name, type] of Object.entries(ASSETS)) {
    app.get(`/docs/${name}`, async (c) => {
      const { default: folder } = await import("swagger-ui-dist/absolute-path.js");
      const bytes = await Deno.readFile(`${folder()}/${name}`);
      return c.body(bytes, 200, { "Content-Type": `${type}; charset=utf-8` });
    });
  }
}
