import { raw } from "hono/html";
import { glossaryFor } from "./glossary.ts";
import { type Block, INSTALL_ANCHOR, type Markup, markup, markupOf } from "./markup.ts";

export interface Section {
  title?: string;
  blocks: Block[];
}

export interface Page {
  title: string;
  sections: Section[];
}

interface NavLink {
  file: string;
  label: string;
  current: boolean;
}

/** The page may fetch nothing. Vega compiles its expressions, hence `unsafe-eval`. */
const POLICY = "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; " +
  "style-src 'unsafe-inline'; img-src data:";

const INSTALLING = markup`<section id="${
  INSTALL_ANCHOR.slice(1)
}"><h2>Getting the lathe command</h2>
<p>In Lathe's own folder, write <code>deno task</code> in place of <code>lathe</code>. For a command that works in any folder, run this there once, with Node:</p>
<pre><code>npm install -g "./$(npm pack --silent)"</code></pre></section>
`;

/** One file that needs no other, and no network. */
export async function renderPage(
  { title, sections }: Page,
  links: NavLink[] = [],
): Promise<string> {
  const body = markup`${sections.map(sectionMarkup)}`;
  const terms = glossaryFor(body.replace(/<script.*?<\/script>|<[^>]*>/gs, " "));
  const own = (name: string) => import.meta.resolve(`./browser/${name}`);
  const libraries = [
    ...body.includes('<div class="view">') ? [...vegaBundles(), own("charts.js")] : [],
    ...body.includes('<figure class="explorer">') ? [own("explorer.js")] : [],
  ];
  const [style, ...scripts] = await Promise.all(
    [own("page.css"), ...libraries, own("page.js")].map((url) => Deno.readTextFile(new URL(url))),
  );
  const nav = links.map(({ file, label, current }) =>
    markup`<a href="${file}" aria-current="${current ? "page" : "false"}">${label}</a>`
  );
  return `${markup`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="${POLICY}">
<title>${title} · Lathe</title>
<link rel="icon" href="data:,">
<style>${raw(style)}</style>
<nav><b>Lathe</b>${nav}</nav>
<main>
<h1>${title}</h1>
${body}${body.includes(`href="${INSTALL_ANCHOR}"`) ? INSTALLING : ""}${
    terms.length ? sectionMarkup({ title: "Words on this page", blocks: terms }) : ""
  }</main>
${scripts.map((script) => markup`<script>${raw(inlined(script))}</script>\n`)}</html>
`}`;
}

function sectionMarkup({ title, blocks }: Section): Markup {
  const parts = blocks.map((block) => markup`${markupOf(block)}\n`);
  return markup`<section>${title && markup`<h2>${title}</h2>`}\n${parts}</section>\n`;
}

/** Each lies beside its package's entry point, and is not among its exports. */
function vegaBundles(): string[] {
  // Never called. A project that imports Lathe fetches only the packages that some import names.
  void (() => import("vega-embed"));
  const beside = (name: string, entry: string) => new URL(`${name}.min.js`, entry).href;
  return [
    beside("vega", import.meta.resolve("vega")),
    beside("vega-lite", import.meta.resolve("vega-lite")),
    beside("vega-embed", import.meta.resolve("vega-embed")),
  ];
}

function inlined(script: string): string {
  return script.replace(/^\/\/# sourceMappingURL=.*$/m, "").replace(/<(?=\/script|!--)/gi, "\\x3c");
}
