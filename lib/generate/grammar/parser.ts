// Matches any context-free grammar, a byte at a time. All readings are followed at once, and those
// that enter a rule at the same place share it, as in a GLL parser. So rules may recurse anywhere.
import { END, literal, type Matcher } from "./matcher.ts";
import type { Expr } from "./rules.ts";
import { spend } from "./work.ts";

/** So many places for each byte are ordinary, and are not counted as work. */
const FREE_PLACES = 64;
const RETURN = "return";

/** A place in a rule, as what is left of the rule from there. */
type Place =
  | typeof RETURN
  | { ways: Place[] }
  | { matcher: Matcher; then: Place }
  | { rule: number; then: Place };

/** One entry into a rule, as the places to go on from when the rule ends. */
type Frame = [Place, Frame][];
type Reading = { matcher: Matcher; then: Place; frame: Frame };

/** Undefined if no text fits. Branches that could never be finished are left out. */
export function parserOf(bodies: Expr[], root: Expr): Matcher | undefined {
  if (typeof root !== "string" && root.kind === "matcher") return root.start();
  const canFinish = finishable(bodies);
  if (!canFinish(root)) return undefined;
  const placeOf = (expr: Expr, then: Place): Place => {
    spend(1, "size");
    if (typeof expr === "string") return expr ? { matcher: literal(expr), then } : then;
    if (expr.kind === "matcher") return { matcher: expr.start()!, then };
    if (expr.kind === "rule") return { rule: expr.id, then };
    if (expr.kind === "seq") return expr.items.reduceRight((at, item) => placeOf(item, at), then);
    return { ways: expr.items.filter(canFinish).map((item) => placeOf(item, then)) };
  };
  const entries: Place[] = [];
  const entryOf = (rule: number) => entries[rule] ??= placeOf(bodies[rule], RETURN);
  return new Parse(entryOf, [{ matcher: END, then: placeOf(root, RETURN), frame: [] }]);
}

class Parse implements Matcher {
  #open?: { readings: Reading[]; done: boolean };

  constructor(
    private readonly entryOf: (rule: number) => Place,
    private readonly moved: Reading[],
  ) {}

  get done(): boolean {
    return (this.#open ??= this.#expand()).done;
  }

  next(byte: number): Matcher | undefined {
    const { readings } = this.#open ??= this.#expand();
    if (readings.length > FREE_PLACES) spend(readings.length / 128, "parse");
    const moved: Reading[] = [];
    for (const { matcher, then, frame } of readings) {
      const next = matcher.next(byte);
      if (next) moved.push({ matcher: next, then, frame });
    }
    return moved.length ? new Parse(this.entryOf, moved) : undefined;
  }

  /** Follows every way on that reads no byte. */
  #expand() {
    const readings = this.moved.filter(({ matcher }) => matcher !== END);
    const todo: Frame = this.moved.filter(({ matcher }) => matcher.done)
      .map(({ then, frame }) => [then, frame]);
    const seen = new Map<Frame, Set<Place>>();
    const entered = new Map<number, Frame>();
    let done = false;
    for (let count = 0; todo.length; count++) {
      if (count > FREE_PLACES) spend(0.25, "parse");
      const [place, frame] = todo.pop()!;
      const places = seen.getOrInsertComputed(frame, () => new Set());
      if (places.has(place)) continue;
      places.add(place);
      if (place === RETURN) {
        done ||= !frame.length;
        for (const caller of frame) todo.push(caller);
      } else if ("ways" in place) {
        for (const way of place.ways) todo.push([way, frame]);
      } else if ("matcher" in place) {
        readings.push({ matcher: place.matcher, then: place.then, frame });
        if (place.matcher.done) todo.push([place.then, frame]);
      } else if (place.then === RETURN) {
        // A call in last place needs no frame, so a loop costs the same in every round.
        todo.push([this.entryOf(place.rule), frame]);
      } else {
        const callee = entered.getOrInsert(place.rule, []);
        callee.push([place.then, frame]);
        todo.push([this.entryOf(place.rule), callee]);
        if (seen.get(callee)?.has(RETURN)) todo.push([place.then, frame]);
      }
    }
    return { readings, done };
  }
}

function finishable(bodies: Expr[]): (expr: Expr) => boolean {
  const known = new Set<number>();
  const canFinish = (expr: Expr): boolean => {
    spend(0.1, "size");
    if (typeof expr === "string") return expr.isWellFormed();
    if (expr.kind === "matcher") return !!expr.start();
    if (expr.kind === "rule") return known.has(expr.id);
    return expr.kind === "seq" ? expr.items.every(canFinish) : expr.items.some(canFinish);
  };
  // Rules may lean on earlier ones or on later ones, so the passes go both ways.
  for (let size = -1, ids = [...bodies.keys()]; size < known.size;) {
    size = known.size;
    ids = ids.filter((id) => !(canFinish(bodies[id]) && known.add(id))).reverse();
  }
  return canFinish;
}
