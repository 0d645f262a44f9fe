import { tiles } from "../report/markup.ts";
import { figure, Table } from "../report/table.ts";
import type {
  IsolationResult,
  RealSchemasResult,
  SchemasResult,
  ServingResult,
  SoakResult,
} from "./benchmarks.ts";
import { engineBlocks } from "./engine_section.ts";
import * as charts from "./serving_charts.ts";
import { speculationBlocks } from "./speculation_section.ts";
import { benchmarkSection, type Topic } from "./topic.ts";

function servingBlocks(result: ServingResult) {
  return [
    `Interactive work takes a slot from batch work at the next token. Here all ${result.slots} ` +
    "slots are busy with long batch requests when an interactive one arrives.",
    charts.preemptionChart(result),
    charts.preemptionTable(result),
    "What the client waits beyond the forward passes, for raw text and under a schema.",
    charts.overheadTable(result),
    "When an answer repeats its prompt, the server can guess several tokens and check them at once.",
    charts.speculationChart(result),
    new Table(
      "Speculation",
      result.rows.flatMap((row) =>
        row.speculation.map((each) => ({
          "Served": charts.servedName(row),
          "Workload": each.workload,
          "Times the plain speed": each.speedup,
          [`Same output, of ${result.rounds} rounds`]: each.same_output_rounds,
        }))
      ),
    ),
  ];
}

function schemaBlocks({ schemas, enforced, refused, wrong, refusals_by_keyword }: SchemasResult) {
  return [
    tiles([
      [figure(enforced), `of ${schemas} schemas are enforced`],
      [figure(refused), "are refused, with the reason"],
      [figure(wrong), "let an invalid output through"],
    ]),
    "The schemas are the JSON Schema Test Suite's, which dwells on rare keywords.",
    new Table(
      "Refusals",
      Object.entries(refusals_by_keyword).map(([Keyword, Schemas]) => ({ Keyword, Schemas })),
    ),
  ];
}

function realSchemaBlocks({ sets }: RealSchemasResult) {
  return [
    "A sample of JSONSchemaBench. Its instances are tried with their keys in the declared order. " +
    "The outputs are random, and Ajv judges them.",
    new Table(
      "Real schemas",
      sets.map((set) => ({
        "Set": set.name,
        "Schemas": set.schemas,
        "Accepted": set.accepted,
        "Valid instances": set.valid_instances,
        "Can be written if asked for": set.written,
        "Under any prompt": set.written_unprompted,
        "Invalid allowed": set.invalid_allowed,
        "Outputs": set.outputs,
        "Invalid outputs": set.invalid,
      })),
    ),
  ];
}

function isolationBlocks({ runs }: IsolationResult) {
  return [
    "One client asks for too much, while two others poll /health and ask for one token.",
    new Table(
      "Isolation",
      runs.flatMap((run) =>
        run.rows.map((row) => ({
          "Served": charts.servedName(run),
          "Load": row.load,
          "/health, longest (ms)": row.health.max_ms,
          "One token, median (ms)": row.one_token.p50_ms,
          "Over idle": row.ratio,
          "One token, longest (ms)": row.one_token.max_ms,
        }))
      ),
    ),
  ];
}

function soakBlocks(result: SoakResult) {
  return [
    `${result.clients} clients send ${figure(result.requests)} mixed requests, and abort some.`,
    charts.soakTable(result),
  ];
}

export const SERVING_PAGE: Topic = {
  name: "serving",
  label: "Serving",
  question: "How does the server behave under load?",
  shippedOnly: true,
  sections: (evidence) => [
    ...benchmarkSection(evidence, "engine", "Beside other servers", engineBlocks),
    ...benchmarkSection(evidence, "speculation", "With a draft model", speculationBlocks),
    ...benchmarkSection(evidence, "serving", "Interactive and batch, raw and JSON", servingBlocks),
    ...benchmarkSection(evidence, "schemas", "Which schemas are enforced?", schemaBlocks),
    ...benchmarkSection(evidence, "jsonschemabench", "And real ones?", realSchemaBlocks),
    ...benchmarkSection(evidence, "isolation", "Can one client hold up others?", isolationBlocks),
    ...benchmarkSection(evidence, "soak", "A long, rough load", soakBlocks),
  ],
};
