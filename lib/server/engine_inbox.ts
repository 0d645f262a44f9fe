// Reads the engine process's input on a thread of its own. While steps follow one another, that
// process's event loop looks at its input only about once in thirty steps.
import { parentPort, workerData } from "node:worker_threads";
import { readMessages } from "../base/channel.ts";
import type { ToEngine } from "./messages.ts";

function pass(message: ToEngine): void {
  workerData.port.postMessage(message);
  parentPort!.postMessage("wake");
}

await readMessages(Deno.stdin.readable, pass);
pass({ end: true });
