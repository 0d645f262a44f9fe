// A thinking block's signature proves nothing here. Where the client asks not to see the thinking,
// the signature carries it to the next turn.
import { Buffer } from "node:buffer";

const MARK = "lathe:";

export function signatureOf(hiddenThinking: string): string {
  return Buffer.from(MARK + hiddenThinking).toString("base64");
}

/** Empty for another server's signature. */
export function thinkingIn(signature = ""): string {
  const text = Buffer.from(signature, "base64").toString();
  return text.startsWith(MARK) ? text.slice(MARK.length) : "";
}
