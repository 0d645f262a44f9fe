/** Leaves out a conversation's oldest turns, for a client that prefers that to a refusal. */
import type { Message } from "./conversation.ts";

/**
 * Where the history may begin, from the earliest place to the latest. Places lie about
 * `stepCharacters` apart, so that one serves for several turns and the prefix stays cached.
 */
export function startingPoints(messages: Message[], stepCharacters: number): number[] {
  const lastQuestion = messages.findLastIndex(({ role }) => role === "user");
  const points = [0];
  let [characters, latest] = [0, 0];
  for (const [at, message] of messages.entries()) {
    // An agent's steps after the last question can go too, each with its results.
    const isTurn = message.role === "user" || (message.role === "assistant" && at > lastQuestion);
    if (isTurn) latest = at;
    if (isTurn && characters >= stepCharacters) {
      points.push(at);
      characters = 0;
    }
    if (message.role !== "system") characters += JSON.stringify(message).length;
  }
  return [...new Set([...points, latest])];
}

/** System messages and the user's last message always stay. */
export function startingAt(messages: Message[], start: number): Message[] {
  const lastQuestion = messages.findLastIndex(({ role }) => role === "user");
  return messages.filter(({ role }, at) => at >= start || at === lastQuestion || role === "system");
}
