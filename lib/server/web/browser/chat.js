// The chat page. It uses the routes that any client does, and keeps no conversation.
const REFRESH_MS = 5000;
/** A reader who is this near the end follows the answer as it grows. */
const FOLLOW_PX = 60;

const byId = (id) => document.getElementById(id);
const copyOf = (id) => byId(id).content.firstElementChild.cloneNode(true);
const pickers = [byId("model"), byId("rival")];

/** Each has a `question`, and the text of each side's answer in `answers`. */
let turns = [];
let models = [];
let running;
let keyAsked;

function askForKey() {
  return keyAsked ??= new Promise((resolve) => {
    byId("key-fault").textContent = sessionStorage.key ? "That key was refused." : "";
    byId("key-dialog").onclose = () => {
      sessionStorage.key = byId("key").validity.valid ? byId("key").value.trim() : "";
      byId("key").value = "";
      keyAsked = undefined;
      resolve();
    };
    byId("key-dialog").showModal();
  });
}

async function call(path, init = {}) {
  const headers = { "Cache-Control": "no-cache" };
  if (sessionStorage.key) headers.Authorization = `Bearer ${sessionStorage.key}`;
  const response = await fetch(path, { ...init, headers }).catch((error) => {
    throw init.signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) return await askForKey().then(() => call(path, init));
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error?.message ?? `The server answered ${response.status}.`);
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "";;) {
    const { done, value } = await reader.read();
    if (done) throw new Error("The connection ended before the answer did.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

async function refresh() {
  try {
    models = (await (await call("v1/models")).json()).data;
  } catch (error) {
    byId("welcome").textContent = byId("loaded-summary").textContent = error.message;
    return;
  }
  const names = models.filter(({ kind }) => kind === "language").map(({ id }) => id);
  for (const [side, picker] of pickers.entries()) {
    // An open list would close if it were filled again.
    if (`${[...picker.options].map(({ value }) => value)}` === `${names}`) continue;
    const stock = side ? names.find((name) => /[:-]stock$/.test(name)) : undefined;
    const wanted = [picker.value, sessionStorage[picker.id], stock, names[side], names[0]];
    picker.replaceChildren(...names.map((name) => new Option(name, name)));
    picker.value = wanted.find((name) => names.includes(name));
  }
  const loaded = models.filter(({ loaded }) => loaded);
  byId("loaded-summary").textContent = `Loaded: ${loaded.length} of ${models.length}`;
  byId("loaded").replaceChildren(...loaded.map((model) => {
    const { id, precision, engine, context_tokens, draft } = model;
    const facts = [precision, engine && `${engine} engine`, `context of ${context_tokens} tokens`];
    const item = document.createElement("li");
    item.textContent = `${id}: ${[...facts, draft && `draft ${draft}`].filter(Boolean).join(", ")}`;
    return item;
  }));
  byId("send").disabled = !names.length;
  byId("welcome").textContent = names.length
    ? "Ask anything. Enter sends, Shift+Enter starts a new line, and Esc stops an answer."
    : "There is no model to chat with. Run “lathe models pull NAME”, and serve with --on-demand.";
}

/** A side that joined late, or failed, goes on from the other's answer. */
function messagesFor(side, question) {
  const system = byId("system").value.trim();
  return [
    ...system ? [{ role: "system", content: system }] : [],
    ...turns.flatMap(({ question, answers }) => {
      const content = answers[side] || answers.find(Boolean);
      return content ? [{ role: "user", content: question }, { role: "assistant", content }] : [];
    }),
    { role: "user", content: question },
  ];
}

function following(change) {
  const scroller = byId("scroller");
  const follows = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < FOLLOW_PX;
  change();
  if (follows) scroller.scrollTop = scroller.scrollHeight;
}

/** Streams one model's answer into `view`, and gives as much of its text as came. */
async function answer(view, model, messages, signal) {
  const part = (selector) => view.querySelector(selector);
  const footer = part("footer");
  part("h2").textContent = model;
  footer.textContent = models.find(({ id }) => id === model)?.loaded ? "Reading…" : "Loading…";
  const startMs = performance.now();
  let [text, thinking, fault] = ["", "", ""];
  let firstMs, lastMs, tokens, reason, frame;
  const draw = () => {
    frame = undefined;
    part(".thinking").hidden = !thinking.trim();
    part(".thinking p").textContent = thinking.trim();
    part(".text").replaceChildren(renderMarkdown(text));
  };
  try {
    const request = { model, messages, stream: true, stream_options: { include_usage: true } };
    const init = { method: "POST", body: JSON.stringify(request), signal };
    for await (const { choices, usage } of eventsOf(await call("v1/chat/completions", init))) {
      const { delta, finish_reason } = choices[0] ?? {};
      tokens = usage?.completion_tokens ?? tokens;
      reason = finish_reason ?? reason;
      if (!delta?.content && !delta?.reasoning_content) continue;
      lastMs = performance.now();
      firstMs ??= lastMs;
      text += delta.content ?? "";
      thinking += delta.reasoning_content ?? "";
      footer.textContent = text ? "Writing…" : "Thinking…";
      frame ??= requestAnimationFrame(() => following(draw));
    }
  } catch (error) {
    if (!signal.aborted) fault = error.message;
  }
  cancelAnimationFrame(frame);
  // An answer that came all at once has no time between its tokens, so the wait for it counts.
  const perSecond = lastMs - firstMs > 20
    ? 1000 * (tokens - 1) / (lastMs - firstMs)
    : 1000 * tokens / (lastMs - startMs);
  following(() => {
    draw();
    part(".fault").textContent = fault;
    footer.textContent = [
      signal.aborted && !reason && "Stopped",
      reason === "length" && "Cut off at the limit",
      perSecond && `${perSecond.toFixed(1)} tokens/s`,
      tokens && `${tokens} tokens`,
      firstMs && `first after ${((firstMs - startMs) / 1000).toFixed(2)} s`,
    ].filter(Boolean).map((fact) => fact.replaceAll(" ", "\u00a0")).join(" · ");
  });
  view.ariaBusy = "false";
  return text;
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = !!running;
  byId("stop").hidden = !running;
}

async function send() {
  const question = byId("prompt").value.trim();
  if (running || !question || !pickers[0].value) return;
  setRunning(new AbortController());
  byId("prompt").value = byId("status").textContent = "";
  const view = byId("turns").appendChild(copyOf("turn"));
  view.querySelector(".question").textContent = question;
  const history = turns;
  const answering = pickers.filter(({ hidden }) => !hidden).map(({ value }, side) => {
    const own = view.querySelector(".answers").appendChild(copyOf("answer"));
    return answer(own, value, messagesFor(side, question), running.signal);
  });
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  const answers = await Promise.all(answering);
  history.push({ question, answers });
  // A message that got no answer need not be typed again.
  if (!answers.some(Boolean) && history === turns) byId("prompt").value ||= question;
  if (document.activeElement === byId("stop")) byId("prompt").focus();
  byId("status").textContent = "The answer has ended.";
  setRunning(undefined);
  await refresh();
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  byId("prompt").focus();
  send();
};
byId("prompt").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
};
byId("stop").onclick = () => running?.abort();
document.onkeydown = ({ key }) => void (key === "Escape" && running?.abort());
byId("clear").onclick = () => {
  running?.abort();
  turns = [];
  byId("turns").replaceChildren();
  byId("prompt").focus();
};
byId("compare").onchange = () => byId("rival").hidden = !byId("compare").checked;
for (const picker of pickers) picker.onchange = () => sessionStorage[picker.id] = picker.value;

byId("compare").onchange();
byId("report").hidden = !("report" in document.body.dataset);
setInterval(() => document.hidden || keyAsked || refresh(), REFRESH_MS);
refresh();
