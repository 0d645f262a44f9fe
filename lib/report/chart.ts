import type { TopLevelSpec } from "vega-lite";
import { embedded, type Markup, markup } from "./markup.ts";

/** Okabe and Ito's colours, which stay apart for colour-blind readers, then three of Paul Tol's. */
const COLORS = [
  "#0a80c4",
  "#e69f00",
  "#009e73",
  "#d55e00",
  "#56b4e9",
  "#cc79a7",
  "#999999",
  "#999933",
  "#aa4499",
  "#44aa99",
];
const PICTURE_WIDTH = 640;

/** Vega's own ticks on a log axis leave long stretches bare. Those out of range are not drawn. */
export function logTicks(values: readonly number[]): number[] {
  const span = Math.max(...values) / Math.min(...values);
  const steps = span > 1000 ? [1] : span > 20 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 7];
  return Array.from({ length: 12 }, (_, decade) => 10 ** (decade - 4))
    .flatMap((decade) => steps.map((step) => +(step * decade).toPrecision(2)));
}

/** Text and rules take the page's colour, so that one chart serves light and dark. */
function theme(ink: string) {
  const text = { labelColor: ink, titleColor: ink, labelFontSize: 12, titleFontSize: 12 };
  return {
    font: "system-ui, sans-serif",
    view: { stroke: null },
    range: { category: COLORS },
    mark: { color: COLORS[0] },
    text: { color: ink, fontSize: 12 },
    rule: { color: ink },
    title: { color: ink, anchor: "start", fontSize: 14 },
    axis: { ...text, domain: false, ticks: false, labelPadding: 6, gridColor: "#8884" },
    legend: {
      ...text,
      orient: "bottom",
      direction: "vertical",
      // One legend under another, since a phone has no room for two side by side.
      layout: { bottom: { direction: "vertical" } },
      labelLimit: 300,
      symbolOpacity: 1,
      symbolBaseFillColor: "#888",
      symbolBaseStrokeColor: "#888",
    },
  };
}

interface Layer {
  mark: unknown;
  data?: unknown;
  transform?: object[];
  encoding: Record<string, unknown>;
}

/** The channel that tells series apart. The page gives each name one colour in all of its charts. */
export function seriesChannel(names: readonly string[]) {
  return { field: "series", type: "nominal", title: null, scale: { domain: [...new Set(names)] } };
}

/** Lets a click on any legend fade the marks that it does not name. */
function withLegendPicking(layers: Layer[]) {
  type Channel = ReturnType<typeof seriesChannel>;
  const legendsOf = ({ encoding }: Layer) =>
    ["color", "fill", "shape"].flatMap((name) => encoding[name] as Channel ?? []);
  const owner = layers.find((layer) => legendsOf(layer).length);
  const legends = owner ? legendsOf(owner) : [];
  const fields = [...new Set(legends.map(({ field }) => field))];
  const params = fields.map((field) => (
    { name: `picked_${field}`, select: { type: "point", fields: [field] }, bind: "legend" }
  ));
  const faded = params.map(({ name }) => ({ test: { not: { param: name } }, value: 0.08 }));
  const layer = layers.map((each) => {
    const isGuide = each.data || each.transform?.some((step) => "window" in step);
    if (isGuide || !owner) return each;
    const { condition = [], value = 1 } = each.encoding.opacity as Record<string, unknown> ?? {};
    const opacity = { condition: [...faded, condition].flat(), value };
    return { ...each, ...each === owner && { params }, encoding: { ...each.encoding, opacity } };
  });
  const series = legends.find(({ field }) => field === "series")?.scale.domain ?? [];
  return { layer, usermeta: { series } };
}

/** A Vega-Lite chart that shows itself in a page and in a notebook. */
export class Chart {
  /** @param spec Layers of one view. Its width and theme are set here. */
  constructor(
    readonly title: string,
    readonly spec: Record<string, unknown> & { layer: Layer[] },
  ) {}

  /** As wide as the element that holds it. */
  fitted(): TopLevelSpec {
    const frame = { width: "container", background: "transparent" };
    return this.#finished("currentColor", { ...frame, ...withLegendPicking(this.spec.layer) });
  }

  markup(): Markup {
    return markup`<figure class="chart"><figcaption>${this.title}</figcaption><div class="view"></div>${
      embedded(this.fitted())
    }</figure>`;
  }

  /** Needs no browser. It has its own white ground, so it reads on any page. */
  async svg(): Promise<string> {
    const [vega, { compile }] = await Promise.all([import("vega"), import("vega-lite")]);
    vega.resetSVGDefIds();
    const logger = vega.logger(vega.Error);
    const { spec } = compile(this.#picture(), { logger });
    const view = new vega.View(vega.parse(spec), { renderer: "none", logger });
    return await view.toSVG().finally(() => view.finalize());
  }

  /** SVG goes beside the spec, because exports and most viewers cannot draw Vega-Lite. */
  async [Symbol.for("Jupyter.display")](): Promise<Record<string, unknown>> {
    return {
      "application/vnd.vegalite.v5+json": this.#picture(),
      "image/svg+xml": await this.svg(),
      "text/plain": this.toString(),
    };
  }

  toString(): string {
    return `Chart: ${this.title}`;
  }

  #picture(): TopLevelSpec {
    const frame = { title: this.title, width: PICTURE_WIDTH, background: "white", padding: 12 };
    return this.#finished("#1c2128", frame);
  }

  #finished(ink: string, frame: object): TopLevelSpec {
    const autosize = { type: "fit-x", contains: "padding" };
    // Vega-Lite hands a legend's layout on to Vega, though its types leave that out.
    const config = theme(ink) as object;
    return { height: 320, ...this.spec, ...frame, autosize, config } as TopLevelSpec;
  }
}
