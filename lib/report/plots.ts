import { Chart, logTicks, seriesChannel } from "./chart.ts";
import { figure } from "./table.ts";

interface Bar {
  label: string;
  series?: string;
  value: number;
  interval?: readonly number[];
}

const [BAR_PIXELS, LABEL_PIXELS] = [17, 24];

/** Horizontal bars in the given order. Labels stand above them, so that a phone has room for both. */
export function bars(title: string, unit: string, items: readonly Bar[]): Chart {
  const values = items.filter(({ value }) => Number.isFinite(value))
    .map(({ label, series = "", value, interval }) => ({
      label,
      series,
      value,
      low: interval?.[0] ?? value,
      high: interval?.[1] ?? value,
      text: figure(value),
    }));
  const grouped = new Set(values.map(({ label }) => label)).size < values.length;
  const series = seriesChannel(values.map((bar) => bar.series));
  const step = LABEL_PIXELS + BAR_PIXELS * (grouped ? series.scale.domain.length : 1);
  const x = (field: string) => ({
    field,
    type: "quantitative",
    title: unit,
    axis: { tickCount: 5 },
    // Leaves room for the longest bar's value.
    scale: { domainMax: 1.2 * Math.max(...values.map(({ high }) => high)), nice: false },
  });
  return new Chart(title, {
    height: step * new Set(values.map(({ label }) => label)).size,
    data: { values },
    encoding: {
      y: {
        field: "label",
        type: "nominal",
        sort: null,
        title: null,
        scale: { paddingInner: LABEL_PIXELS / step, paddingOuter: LABEL_PIXELS / step, align: 1 },
        axis: {
          labelAlign: "left",
          labelBaseline: "bottom",
          labelPadding: 0,
          labelOffset: (LABEL_PIXELS - step) / 2 - 2,
          labelLimit: 320,
        },
      },
      ...grouped && { yOffset: series },
      tooltip: [
        { field: "label", title: "Case" },
        ...values.some((bar) => bar.series) ? [{ field: "series", title: "Of" }] : [],
        { field: "text", title: unit },
      ],
    },
    layer: [
      {
        mark: "bar",
        encoding: { x: x("value"), ...values.some((bar) => bar.series) && { color: series } },
      },
      { mark: { type: "rule", aria: false }, encoding: { x: x("low"), x2: { field: "high" } } },
      {
        mark: { type: "text", align: "left", dx: 4, aria: false },
        encoding: { x: x("high"), text: { field: "text" } },
      },
    ],
  });
}

interface Dot {
  x: number;
  y: number;
  series: string;
  label?: string;
  xInterval?: readonly number[];
}

interface Axes {
  x: string;
  y: string;
  log?: "x" | "y" | "xy";
  /** The axes need not reach zero. */
  zoom?: boolean;
  /** Joins the points of each series. */
  lines?: boolean;
  /** Draws where y equals x. */
  diagonal?: boolean;
  /** Writes each point's label above it. */
  labels?: boolean;
}

/** Points told apart by shape as well as by colour. */
export function scatter(title: string, axes: Axes, dots: readonly Dot[]): Chart {
  const values = dots.filter(({ x, y }) => Number.isFinite(x) && Number.isFinite(y))
    .map((dot) => ({ ...dot, x: +dot.x.toPrecision(5), y: +dot.y.toPrecision(5) }));
  const axis = (field: "x" | "y") => ({
    field,
    type: "quantitative",
    title: axes[field] + (axes.log?.includes(field) ? " (log scale)" : ""),
    scale: axes.log?.includes(field)
      ? { type: "log", nice: false, padding: 14 }
      : axes.zoom
      ? { zero: false }
      : {},
    axis: {
      format: ",~r",
      labelOverlap: "greedy",
      labelSeparation: 8,
      ...axes.log?.includes(field)
        ? { values: logTicks(values.map((dot) => dot[field])) }
        : { tickCount: 6 },
    },
  });
  const at = { x: axis("x"), y: axis("y") };
  const color = seriesChannel(values.map(({ series }) => series).sort());
  const opacity = { value: 0.85 };
  const all = values.flatMap(({ x, y }) => [x, y]).sort((a, b) => a - b);
  const diagonal = {
    data: { values: [all[0], all.at(-1)].map((end) => ({ x: end, y: end })) },
    mark: { type: "line", color: "#888", strokeWidth: 1, aria: false },
    encoding: at,
  };
  const labels = {
    mark: { type: "text", dy: -11, fontSize: 10, aria: false },
    encoding: { ...at, text: { field: "label" } },
  };
  const intervals = {
    mark: { type: "rule", strokeOpacity: 0.25, aria: false },
    encoding: { ...at, x: { ...at.x, field: "xInterval[0]" }, x2: { field: "xInterval[1]" } },
  };
  const lines = { mark: "line", encoding: { ...at, color, opacity } };
  return new Chart(title, {
    data: { values },
    layer: [
      {
        mark: { type: "point", filled: true, size: values.length > 150 ? 36 : 80 },
        encoding: {
          ...at,
          color,
          shape: color,
          opacity,
          tooltip: [
            { field: "series", title: "Of" },
            ...values.some(({ label }) => label) ? [{ field: "label", title: "Case" }] : [],
            { field: "x", type: "quantitative", title: axes.x, format: ",.3~r" },
            { field: "y", type: "quantitative", title: axes.y, format: ",.3~r" },
          ],
        },
      },
      ...axes.lines ? [lines] : [],
      ...axes.labels ? [labels] : [],
      ...values.some(({ xInterval }) => xInterval) ? [intervals] : [],
      ...axes.diagonal ? [diagonal] : [],
    ],
  });
}
