// Gives a row the copied values of other rows, so that a field is learnt by its place in a sentence.
import type { Range } from "../../task/copying.ts";
import type { Field } from "../../task/task.ts";
import type { Row } from "./rows.ts";

/** `share` of the spans are replaced. */
export function spanSwapper(fields: readonly Field[], rows: readonly Row[], share: number) {
  const pools = fields.map((_, at) =>
    Map.groupBy(
      rows.flatMap(({ text, targets }) => targets[at]?.spans.map((it) => ({ ...it, text })) ?? []),
      ({ frame }) => frame,
    )
  );
  return (row: Row, random: () => number): Row => {
    const spans = row.targets.flatMap((target, field) =>
      target?.spans.map((span) => ({ ...span, field, span })) ?? []
    ).sort((a, b) => a.range[0] - b.range[0]);
    const overlap = spans.some(({ range }, at) => at && range[0] < spans[at - 1].range[1]);
    // A value that is also a label, or stands twice, is not known to have been copied from there.
    const isOpen = row.targets.some((target, at) =>
      fields[at].kind === "span" && target && target.values.length + target.spans.length > 1
    );
    if (overlap || isOpen) return row;
    const moved = new Map<unknown, Range>();
    let [text, from] = ["", 0];
    for (const { range, frame, field, span } of spans) {
      const pool = pools[field].get(frame)!;
      const source = random() < share
        ? pool[Math.floor(random() * pool.length)]
        : { ...row, range };
      const start = (text += row.text.slice(from, range[0])).length;
      moved.set(span, [start, (text += source.text.slice(...source.range)).length]);
      from = range[1];
    }
    text += row.text.slice(from);
    if (text === row.text) return row;
    return {
      text,
      // A label may follow from the value that is gone.
      targets: row.targets.map((target, at) =>
        target && fields[at].kind.startsWith("span")
          ? { ...target, spans: target.spans.map((span) => ({ ...span, range: moved.get(span)! })) }
          : undefined
      ),
    };
  };
}
