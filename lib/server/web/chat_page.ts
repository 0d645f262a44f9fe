// The chat page as one file. It holds nothing of the server's, so it can be had without the key.
import { createHash } from "node:crypto";

export interface ChatPage {
  /** Lets only the page's own code run, and lets it reach only this server. */
  policy: string;
  /** `root` leads from the page's address to the server's top. */
  html(root: string, hasReport: boolean): string;
}

export async function chatPage(): Promise<ChatPage> {
  // Never called. A project that imports Lathe fetches only the packages that some import names.
  void (() => [import("marked"), import("dompurify")]);
  const own = (name: string) => new URL(`browser/${name}`, import.meta.url);
  const [body, style, ...scripts] = await Promise.all([
    own("chat.html"),
    own("chat.css"),
    new URL("marked.umd.js", import.meta.resolve("marked")),
    new URL("purify.min.js", import.meta.resolve("dompurify")),
    own("markdown.js"),
    own("chat.js"),
  ].map(async (url) => inlinable(await Deno.readTextFile(url))));
  const allow = (text: string) => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
  return {
    policy: [
      "default-src 'none'",
      `script-src ${scripts.map(allow).join(" ")}`,
      `style-src ${allow(style)}`,
      "connect-src 'self'",
      "img-src data:",
      "base-uri 'self'",
      "form-action 'none'",
      "frame-ancestors 'none'",
    ].join("; "),
    html: (root, hasReport) =>
      `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1, interactive-widget=resizes-content">
<title>Lathe</title>
<base href="${root}">
<link rel="icon" href="data:,">
<style>${style}</style>
<body${hasReport ? " data-report" : ""}>
${body}${scripts.map((script) => `<script>${script}</script>`).join("\n")}
</html>`,
  };
}

/** A browser hashes a script as it has parsed it, and these would end it early or late. */
function inlinable(text: string): string {
  return text.replaceAll("\r\n", "\n").replace(/<(?=!--|\/script)/gi, "\\x3c")
    .replace(/^\/\/# sourceMappingURL=.*/m, "");
}
