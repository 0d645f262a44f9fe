import type { TopLevelSpec } from "vega-lite";
import { embedded, type Markup, markup } from "./markup.ts";

/** Okabe and Ito's colours, which stay apart for colour-blind readers, less black. */
const COLORS = ["#0a80c4", "#e69f00", "#56b4e9", "#d55e00", "#009e73", "#cc79a7", "#999999"];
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
      labelLimit: 220,
      symbolOpacity: 1,
      symbolBaseFillColor: "#888",
      symbolBaseStrokeColor: "#888",
    },
  };
}

/** A Vega-Lite chart that shows itself in a page and in a notebook. */
export class Chart {
  /** @param spec One view, or layers of one. Its width and theme are set here. */
  constructor(readonly title: string, readonly spec: Record<string, unknown>) {}

  /** As wide as the element that holds it. */
  fitted(): TopLevelSpec {
    return this.#finished("currentColor", { width: "container", background: "transparent" });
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
    return { height: 320, ...this.spec, ...frame, autosize, config: theme(ink) } as TopLevelSpec;
  }
}
