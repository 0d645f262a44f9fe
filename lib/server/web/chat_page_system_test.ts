import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { tempFolder } from "../../base/testing.ts";
import { says } from "../../runtimes/scripted.ts";
import { createApp } from "../app.ts";
import { listen } from "../listen.ts";
import { ModelPool } from "../pool/pool.ts";
import { ServedModel } from "../pool/served_model.ts";
import { scriptedDeployment } from "../testing.ts";

const executablePath = Deno.env.get("CHROMIUM") ??
  Deno.env.get("PATH")!.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
const options = { ignore: !executablePath, sanitizeOps: false, sanitizeResources: false };

const CUE = "§";
const chatTemplate = "{% for m in messages %}{{ m.content }}{% endfor %}{# <think></think> #}" +
  CUE;
const RICH = `<think>Keep it short.</think>A **lathe** turns work:

| Part | Job |
| - | - |
| Chuck | Holds |

\`\`\`
${"turn(); ".repeat(12)}
\`\`\`
<img src=x onerror="document.title='run'"> ![map](/map.png) [go](javascript:alert(1))`;

Deno.test("the chat page does its jobs in a browser", options, async (t) => {
  await using stack = new AsyncDisposableStack();
  const report = join(stack.use(await tempFolder()).path, "report.html");
  await Deno.writeTextFile(report, "<h1>Why it won</h1>");
  const gate = Promise.withResolvers<void>();
  let steps = 0;
  const model = (name, text, onStep?) =>
    new ServedModel(
      { name, slots: 1, maxQueue: 4 },
      scriptedDeployment({
        script: says(text, CUE),
        tokenizer: { chatTemplate },
        contextTokens: 1024,
        onStep,
      }),
    );
  const pool = new ModelPool([
    model("choice", RICH),
    model("slow", "One two three four five", () => ++steps > 8 ? gate.promise : undefined),
    model("small:stock", "It spins."),
  ]);
  stack.defer(() => (gate.resolve(), pool.close()));
  const app = createApp({ pool, apiKey: "secret", result: { report } });
  const { url } = stack.use(await listen(app.fetch, { host: "127.0.0.1", port: 0 }));
  const browser = stack.use(
    await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] }),
  );
  const page = await browser.newPage({ viewport: { width: 1200, height: 760 } });
  const [faults, paths, bodies] = [[], new Set(), []];
  page.on("pageerror", (error) => faults.push(`${error}`));
  page.on("console", (line) => /Content Security/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => {
    paths.add(request.url().replace(url, ""));
    if (request.method() === "POST") bodies.push(request.postDataJSON());
  });
  const enter = async (text) => {
    await page.keyboard.insertText(text);
    await page.keyboard.press("Enter");
  };
  const ended = () => page.locator("#send").waitFor();
  const last = (selector) => page.locator("article").last().locator(selector);

  await t.step("it asks for the key until it has the right one", async () => {
    await page.goto(`${url}/v1/`);
    await page.locator("dialog[open]").waitFor();
    await enter("wrong");
    await page.getByText("That key was refused").waitFor();
    await enter("secret");
    await page.getByText("Loaded: 3 of 3").waitFor();
  });

  await t.step("an answer is Markdown, with its thinking folded and its HTML as text", async () => {
    await enter("What is a lathe?");
    await ended();
    assert.deepEqual(await last("strong, td").allInnerTexts(), ["lathe", "Chuck", "Holds"]);
    assert.equal(await last(".thinking p").isVisible(), false);
    await last("summary").press("Enter");
    assert.equal(await last(".thinking p").innerText(), "Keep it short.");
    assert.match(await last(".text").innerText(), /<img src=x onerror=/);
    assert.equal(await last("img, a[href]").count(), 0);
    assert.match(await last("footer").innerText(), /\d\stokens\/s · \d+\stokens/);
  });

  await t.step(
    "two models answer side by side, with the system prompt and the history",
    async () => {
      await page.getByText("System prompt").click();
      await page.getByLabel("System prompt").fill("Be brief");
      await page.getByLabel("Compare two").check();
      await page.getByLabel("Message").focus();
      await enter("And again?");
      await ended();
      assert.deepEqual(await last(".answer > h2").allInnerTexts(), ["choice", "small:stock"]);
      assert.equal(await last(".text").last().innerText(), "It spins.");
      assert.deepEqual(bodies.at(-1).messages.map(({ content }) => content.slice(0, 8)), [
        "Be brief",
        "What is ",
        "A **lath",
        "And agai",
      ]);
      const [left, right] = await last(".answer").evaluateAll((all) =>
        all.map((each) => each.getBoundingClientRect().toJSON())
      );
      assert.ok(left.top === right.top && left.right < right.left);
    },
  );

  await t.step("on a dark phone nothing is wider than the screen", async () => {
    await page.setViewportSize({ width: 360, height: 740 });
    await page.emulateMedia({ colorScheme: "dark" });
    const widths = await page.locator("html, main, #controls").evaluateAll((all) =>
      all.map(({ scrollWidth }) => scrollWidth)
    );
    assert.ok(widths.every((width) => width <= 360), `${widths}`);
    const ground = await page.evaluate("getComputedStyle(document.body).backgroundColor");
    assert.ok(ground.match(/\d+/g).every((value) => value < 64), ground);
  });

  await t.step("text shows as it comes, and Esc stops the model", async () => {
    await page.getByLabel("Compare two").uncheck();
    await page.getByLabel("Model", { exact: true }).selectOption("slow");
    await page.getByText("New chat").click();
    await enter("Count");
    await last(".text").getByText("One").waitFor();
    const outcome = new Promise((resolve) => pool.pinned[1].once("outcome", resolve));
    await page.keyboard.press("Escape");
    assert.equal(await outcome, "cancelled");
    await last("footer").getByText("Stopped").waitFor();
    assert.equal(bodies.at(-1).messages.length, 2);
  });

  await t.step("a refusal is shown, and its message is given back", async () => {
    await page.getByLabel("Model", { exact: true }).selectOption("choice");
    await page.getByLabel("Message").focus();
    await enter("x".repeat(2000));
    await ended();
    assert.match(await last(".fault").innerText(), /context/);
    assert.equal((await page.getByLabel("Message").inputValue()).length, 2000);
  });

  await t.step("nothing else was loaded or run, and the links lead to pages", async () => {
    assert.deepEqual([...paths], ["/v1/", "/v1/models", "/v1/chat/completions"]);
    assert.deepEqual([faults, await page.title()], [[], "Lathe"]);
    assert.equal((await app.request("/report")).status, 401);
    await page.setExtraHTTPHeaders({ Authorization: "Bearer secret" });
    await page.getByText("Choice's report").click();
    await page.getByText("Why it won").waitFor();
    await page.goto(`${url}/docs/`);
    await page.getByText("/v1/chat/completions").first().waitFor();
  });
});
