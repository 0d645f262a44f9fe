import type { OpenAPIHono } from "@hono/zod-openapi";
import manifest from "../../../package.json" with { type: "json" };
import type { Served } from "../api.ts";

const PAGE = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Lathe API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css">
<div id="api"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({ url: "openapi.json", dom_id: "#api", validatorUrl: null })</script>
</html>`;
const ASSETS = { "swagger-ui.css": "text/css", "swagger-ui-bundle.js": "text/javascript" };

/** The OpenAPI document, and a page for it that needs no other server. */
export function addDocsRoutes(app: OpenAPIHono, { needsKey }: Served): void {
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
  app.get("/docs", (c) => c.html(PAGE));
  for (const [name, type] of Object.entries(ASSETS)) {
    app.get(`/docs/${name}`, async (c) => {
      const { default: folder } = await import("swagger-ui-dist/absolute-path.js");
      const bytes = await Deno.readFile(`${folder()}/${name}`);
      return c.body(bytes, 200, { "Content-Type": `${type}; charset=utf-8` });
    });
  }
}
