import assert from "node:assert/strict";
import { existsSync, globSync } from "node:fs";
import { dirname, join } from "node:path";
import { shippedPath } from "../base/paths.ts";

function textOf(page) {
  return Deno.readTextFileSync(shippedPath(page)).replace(/^```[^]*?^```/gm, "");
}

/** As GitHub makes them from headings. */
function anchorsOf(page) {
  return [...textOf(page).matchAll(/^#+ (.+)/gm)]
    .map(([, heading]) => heading.toLowerCase().replace(/[^\w -]/g, "").replaceAll(" ", "-"));
}

function linksOf(page) {
  return [...textOf(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)/g)]
    .map(([, path, anchor]) => ({ page, target: path ? join(dirname(page), path) : page, anchor }));
}

const pages = (...patterns) => globSync(patterns, { cwd: shippedPath() });

Deno.test("every link in the manual, or into it, leads to a file and a heading", () => {
  const links = pages("*.md", "docs/*.md", "data/*/*.md").flatMap(linksOf);
  const broken = links.filter(({ target, anchor }) =>
    !existsSync(shippedPath(target)) || anchor && !anchorsOf(target).includes(anchor)
  );
  assert.ok(links.length);
  assert.deepEqual(
    broken.map(({ page, target, anchor = "" }) => `${page}: ${target}#${anchor}`),
    [],
  );
});

Deno.test("the index names every page of the manual", () => {
  const index = join("docs", "README.md");
  const named = linksOf(index).map(({ target }) => target);
  assert.deepEqual(new Set([index, ...named]), new Set(pages("docs/*.md")));
});
