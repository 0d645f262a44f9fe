import { html, raw } from "hono/html";
import type { HtmlEscapedString } from "hono/utils/html";

export type Markup = HtmlEscapedString;

/** HTML in which every value is escaped, unless it is markup already. */
export function markup(parts: TemplateStringsArray, ...values: unknown[]): Markup {
  return html(parts, ...values) as Markup;
}

/** Data for the page's script. No text in it can end the element. */
export function embedded(data: unknown): Markup {
  const json = JSON.stringify(data).replaceAll("<", "\\u003c");
  return markup`<script type="application/json">${raw(json)}</script>`;
}

/**
 * Notebook viewers typeset what lies between two dollar signs, or in `\(` and `\)`. They look in
 * each element alone, so a sign in an element of its own stays text. No attribute may hold one.
 */
export function withoutMath(html: string): string {
  return html.replace(/[$\\]/g, "<span>$&</span>");
}

/** A part of a page. A string is a paragraph of plain text. */
export type Block = string | { markup(): Markup; parts?: Block[] };

export function markupOf(block: Block): Markup {
  return typeof block === "string" ? markup`<p>${block}</p>` : block.markup();
}

export function list(items: readonly string[], kind: "plain" | "warning" = "plain"): Block {
  const lines = items.map((item) => markup`<li>${item}</li>`);
  return { markup: () => items.length ? markup`<ul class="${kind}">${lines}</ul>` : markup`` };
}

/** A few headline figures: the value, and what it is. */
export function tiles(items: readonly (readonly [string, string])[]): Block {
  const each = items.map(([value, label]) => markup`<li><b>${value}</b> ${label}</li>`);
  return { markup: () => markup`<ul class="tiles">${each}</ul>` };
}

/** Texts side by side, each under its heading. */
export function texts(items: readonly (readonly [string, string])[]): Block {
  const each = items.map(([heading, text]) =>
    markup`<div><h4>${heading}</h4><blockquote>${text}</blockquote></div>`
  );
  return { markup: () => markup`<div class="texts">${each}</div>` };
}

/** Shows one of several groups of blocks at a time. */
export function picker(label: string, groups: readonly (readonly [string, Block[]])[]): Block {
  const options = groups.map(([name]) => markup`<option>${name}</option>`);
  const panels = groups.map(([, blocks]) =>
    markup`<div class="panel">${blocks.map(markupOf)}</div>`
  );
  const select =
    markup`<div class="controls"><label>${label}<select>${options}</select></label></div>`;
  return {
    parts: groups.flatMap(([, blocks]) => blocks),
    markup: () =>
      groups.length > 1 ? markup`<div class="picker">${select}${panels}</div>` : markup`${panels}`,
  };
}

/** Links, each with a line on what is behind it. */
export function cards(items: readonly { file: string; title: string; text: string }[]): Block {
  const each = items.map(({ file, title, text }) =>
    markup`<div><h3><a href="${file}">${title}</a></h3>${text}</div>`
  );
  return { markup: () => markup`<div class="texts">${each}</div>` };
}

export const INSTALL_ANCHOR = "#install";

/** Lines to copy into a shell. The page then ends with how to get `lathe`. */
export function command(lead: string, lines: string): Block {
  return {
    markup: () =>
      markup`<div class="command"><p>${lead} <a href="${INSTALL_ANCHOR}">No lathe command?</a></p><pre><code>${lines}</code></pre></div>`,
  };
}

/** Where the figures above come from. */
export function source(command: string, conditions: string): Block {
  return { markup: () => markup`<p class="source"><code>${command}</code> ${conditions}</p>` };
}

export function notMeasured(command: string): Block {
  return {
    markup: () => markup`<p class="missing">Not measured. <code>${command}</code> measures it.</p>`,
  };
}
