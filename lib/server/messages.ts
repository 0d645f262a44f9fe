// What the server and a model's process say to each other: a JSON value a line.
import type { Variant } from "../variant/variant.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import type { GenerationRequest, Report } from "../generate/protocol.ts";
import type { HostInfo, HostOptions } from "./host.ts";

export interface HostSpec extends Pick<HostOptions, "slots" | "speculate"> {
  variant: Variant;
  settings: EngineSettings;
}

export type ToEngine =
  | { load: HostSpec }
  | { submit: number; request: GenerationRequest }
  | { cancel: number }
  | { end: true };

export type FromEngine =
  | { ready: HostInfo }
  | { failed: string; badInput: boolean }
  | { report: Report; cpuMs: number };

/** Native code may print too, so each message begins with this. */
const MARK = "\x1e";
const encoder = new TextEncoder();

export function encodeMessage(message: ToEngine | FromEngine): Uint8Array {
  return encoder.encode(`${MARK}${JSON.stringify(message)}\n`);
}

export async function readMessages<Message>(
  stream: ReadableStream<Uint8Array>,
  handle: (message: Message) => void,
): Promise<void> {
  const decoder = new TextDecoder();
  let partial = "";
  for await (const chunk of stream) {
    const lines = decoder.decode(chunk, { stream: true }).split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop()!;
    for (const line of lines) {
      if (line.includes(MARK)) handle(JSON.parse(line.slice(line.indexOf(MARK) + 1)));
    }
  }
}
