// The other side of poller.ts.
import { setTimeout as sleep } from "node:timers/promises";

const PAUSE_MS = 20;

const port = self as unknown as MessagePort;
port.onmessage = async ({ data: { url, body } }) => {
  for (;; await sleep(PAUSE_MS)) {
    port.postMessage("sent");
    const startMs = performance.now();
    const ok = await fetch(url, body && { method: "POST", body: JSON.stringify(body) })
      .then((response) => response.text().then(() => response.ok), () => false);
    port.postMessage({ ok, ms: performance.now() - startMs });
  }
};
