import { messageOf } from "../base/errors.ts";
import { warn } from "../base/progress.ts";
import { formatBytes } from "../base/units.ts";
import type { Connection } from "./connection.ts";
import { type Announcement, parseAnnouncement } from "./messages.ts";

export const ANNOUNCEMENTS = "lathe.workers";
export const HEARTBEAT_MS = 1000;
const SILENCE_MS = 5 * HEARTBEAT_MS;

export type HostKind = Announcement["host"];

/** The workers that have announced themselves lately. Take it with `using`. */
export class Roster implements Disposable {
  #heard = new Map<string, { worker: Announcement; atMs: number }>();
  #subscription;

  constructor(connection: Connection) {
    const warned = new Set<string>();
    this.#subscription = connection.nc.subscribe(ANNOUNCEMENTS, {
      callback: (error, message) => {
        if (error) return;
        try {
          const worker = parseAnnouncement(message.string());
          this.#heard.set(worker.id, { worker, atMs: performance.now() });
        } catch (error) {
          const fault = connection.redact(messageOf(error));
          if (!warned.has(fault)) warn(`A worker is left out. ${fault}`);
          warned.add(fault);
        }
      },
    });
  }

  present(): Announcement[] {
    for (const [id, { atMs }] of this.#heard) {
      if (performance.now() - atMs > SILENCE_MS) this.#heard.delete(id);
    }
    return [...this.#heard.values()].map(({ worker }) => worker);
  }

  [Symbol.dispose](): void {
    this.#subscription.unsubscribe();
  }
}

export function describeKind({ cpu, threads, memory_bytes }: HostKind): string {
  const name = cpu.replace(/ \(family.*|\p{Cc}/gu, "");
  return `${name}, ${threads} ${threads === 1 ? "thread" : "threads"}, ${
    formatBytes(memory_bytes)
  }`;
}
