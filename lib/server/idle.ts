// Gives memory back to the system once a process has had nothing to do for a while.
import { trimHeap } from "../host/allocator.ts";
import { collectAllGarbage } from "./garbage.ts";

/** A pause ends a burst of requests. A long one ends the conversations too. */
export const IDLE_MS = { pause: 45_000, long: 15 * 60_000 };

/** Gives a function to call after any work, with whether more is under way. */
export function restWhenIdle(
  rest: (isLong: boolean) => void = () => {},
  idleMs = IDLE_MS,
): (isBusy: boolean) => void {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const restAfter = (ms: number, isLong: boolean) => {
    timer = setTimeout(() => {
      rest(isLong);
      collectAllGarbage();
      trimHeap();
      if (!isLong) restAfter(idleMs.long - ms, true);
    }, ms);
    Deno.unrefTimer(timer);
  };
  return (isBusy) => {
    clearTimeout(timer);
    if (!isBusy) restAfter(idleMs.pause, false);
  };
}
