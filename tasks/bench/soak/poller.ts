// Polls /health from a thread of its own, so that the clients' work is not counted as the server's.
import { setTimeout as sleep } from "node:timers/promises";

const port = self as unknown as MessagePort;
port.onmessage = async ({ data: url }) => {
  for (;; await sleep(20)) {
    const startMs = performance.now();
    const ok = await fetch(`${url}/health`).then((response) => response.json())
      .then(({ status }) => status === "ok", () => false);
    port.postMessage({ ok, ms: performance.now() - startMs });
  }
};
