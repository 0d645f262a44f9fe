import { shippedPath } from "../base/paths.ts";
import { type Block, markup } from "./markup.ts";

/** The entries of the manual's glossary whose terms `text` uses. A number stands for any number. */
export function glossaryFor(text: string): Block[] {
  const entries = Deno.readTextFileSync(shippedPath("docs", "glossary.md")).split("\n- ").slice(1)
    .map((entry) => entry.replace(/\s+/g, " ").replaceAll("**", "").trim().split(/: (.*)/));
  const isUsed = (term: string) =>
    new RegExp(String.raw`\b${term.replace(/[\d.]+/g, "[\\d.]+")}s?\b`, "i").test(text);
  const used = entries.filter(([terms]) => terms.split(", ").some(isUsed))
    .map(([terms, meaning]) => markup`<div><dt>${terms}</dt><dd>${meaning}</dd></div>`);
  return used.length ? [{ markup: () => markup`<dl class="texts">${used}</dl>` }] : [];
}
