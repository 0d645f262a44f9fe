/** What the notebooks use. Unlike lib/mod.ts, it may change from one release to the next. */
export { predictionTable, variantTable } from "../report/choice_page.ts";
export { comparisonOf, frontierChart } from "../report/frontier.ts";
export { gpuViews } from "../report/gpus.ts";
export { bars, scatter } from "../report/plots.ts";
export { chosen } from "../report/sweep.ts";
export { facts, percent, Table } from "../report/table.ts";
export {
  accuracyChart,
  confidenceChart,
  confusionTable,
  fieldTable,
  studentTable,
} from "../report/training_page.ts";
export { nameOf, recipeName, summaryOf } from "../report/variants.ts";
export { ladderTable, pruningChart, sizeChart } from "../site/compression_page.ts";
export {
  overheadTable,
  preemptionChart,
  preemptionTable,
  speculationChart,
} from "../site/serving_charts.ts";
export { timingTable } from "../site/sweep_page.ts";
export { dataFrame } from "./frame.ts";
export * from "./runs.ts";
export * from "./views.ts";
