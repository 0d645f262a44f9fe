// Reads the engine process's input on a thread of its own. While steps follow one another, that
// process's event loop looks at its input only about once in thirty steps.
import { parentPort, workerData } from "node:worker_threads";
import { readLines } from "../../base/channel.ts";

function pass(json: string): void {
  workerData.port.postMessage(json);
  parentPort!.postMessage("wake");
}

await readLines(Deno.stdin.readable, pass);
pass(JSON.stringify({ end: true }));
