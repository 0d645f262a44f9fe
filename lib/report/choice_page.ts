import { writeTextAtomically } from "../base/atomic.ts";
import { counted, formatBytes, formatPercent } from "../base/units.ts";
import type { Workload } from "../measure/workload.ts";
import { describeLimit, figuresOf } from "../optimize/budget.ts";
import { engineLabel, gainOf } from "../optimize/gain.ts";
import type { ChosenDraft, Outcome, Result } from "../optimize/result.ts";
import { STOCK_METHOD } from "../variant/stock.ts";
import { describeRecipe } from "../variant/recipe.ts";
import { describeBudget, serveCommand } from "./commands.ts";
import { comparisonOf, FRONTIER_KEY, frontierChart, RANGES_KEY } from "./frontier.ts";
import { type Block, command, list, texts, tiles } from "./markup.ts";
import { type Page, renderPage } from "./page.ts";
import { stockBlocks } from "./stock_section.ts";
import { facts, figure, mebibytes, percent, ranged, Table } from "./table.ts";
import { taskBlocks, trafficBlocks } from "./task_sections.ts";
import {
  engineName,
  isSame,
  nameOf,
  OBJECTIVE_LABELS,
  ONLY_TIMED,
  qualityCells,
  shortName,
  signedPercent,
  speedCells,
} from "./variants.ts";

/** Writes the evidence for a result of `optimize` as one offline page. */
export async function writeChoicePage(path: string, result: Result): Promise<void> {
  await writeTextAtomically(path, await renderPage(choicePage(result)));
}

/** @param served Further comparisons with the stock file, from a benchmark. */
export function choicePage(result: Result, served: Block[] = []): Page {
  const { choice, infeasibility, warnings, reasons, variants, candidates } = result;
  const sections = [
    {
      blocks: [
        list(infeasibility ? [infeasibility.message] : [], "warning"),
        ...choice
          ? [
            inPlainWords(result, choice),
            headline(result, choice),
            command("To serve it:", serveCommand(result, choice)),
          ]
          : [],
        list(warnings, "warning"),
      ],
    },
    { title: "Beside the stock file", blocks: [...stockBlocks(result), ...served] },
    {
      title: choice ? "Why this variant won" : "What was tried",
      blocks: [
        `Asked for: ${describeBudget(result)}. Lathe predicted ${
          counted(candidates, "candidate")
        } ` +
        `and measured ${
          variants.filter(({ measured }) => measured).length
        }. A variant is named by ` +
        "its file format and its precision, whose number is about the bits that a weight takes.",
        list(reasons),
      ],
    },
    { title: "Your prompts", blocks: taskBlocks(result) },
    { title: "Your traffic", blocks: trafficBlocks(result) },
    { title: "Speculation", blocks: result.draft ? [draftFacts(result.draft)] : [] },
    {
      title: "The frontier",
      blocks: [
        FRONTIER_KEY,
        frontierChart(comparisonOf(result)),
        variantTable(result),
        RANGES_KEY,
      ],
    },
    {
      title: "Predicted against measured",
      blocks: [
        "Predictions chose what to build; the choice rests on the measurements. Each predicted " +
        "interval is meant to hold nine measurements in ten.",
        predictionTable(result),
      ],
    },
    { title: "Sample outputs", blocks: samples(result) },
    { title: "Conditions", blocks: [conditions(result)] },
  ];
  return {
    title: choice
      ? `${shortName(choice.model)}: ${OBJECTIVE_LABELS[result.objective]}`
      : "No variant meets the budget",
    sections: sections.filter(({ blocks }) => blocks.length),
  };
}

/** What was done to the model, for a reader who knows no formats. */
export function inPlainWords({ baseline, draft, host }: Result, choice: Outcome): string {
  const { model, prune, bytes, method } = choice;
  const form = method === STOCK_METHOD
    ? "as the usual 4-bit file"
    : method === "given"
    ? "as it was given"
    : /^b?f\d+$/.test(choice.precision)
    ? "with its weights as floating-point numbers"
    : "with its weights stored in fewer bits";
  const size = model === baseline.model && bytes < baseline.bytes
    ? `${formatBytes(bytes)} in place of ${formatBytes(baseline.bytes)}`
    : formatBytes(bytes);
  return [
    `For ${counted(host.threads, "thread")} of ${host.cpu}, Lathe chose ${
      shortName(model)
    } ${form}` +
    `${prune ? `, and with ${formatPercent(prune, 0)} of its layers' weights removed` : ""}.`,
    `The file takes ${size}, and runs on ${engineName(choice)}.`,
    draft &&
    "A far smaller model, the draft, guesses the next few tokens, and the large one checks them " +
      "all at once.",
  ].filter(Boolean).join(" ");
}

export function describeWorkload({ prompt_tokens, output_tokens, concurrency }: Workload): string {
  return `${prompt_tokens} prompt and ${output_tokens} output tokens` +
    (concurrency > 1 ? `, ${concurrency} at once` : "");
}

export function headline(result: Result, choice: Outcome): Block {
  const { baseline, stock, draft } = result;
  const [own, other] = [figuresOf(choice), figuresOf(stock ?? baseline)];
  const predicted = choice.measured ? "" : " (predicted)";
  const gain = gainOf(result);
  const onChats = gain?.basis === "chats";
  const ms = onChats
    ? [draft ?? choice.chat!, stock!.chat!].map(({ ms_per_token }) => ms_per_token)
    : [own.latencyMs, other.latencyMs];
  const rival = stock ? `stock file on ${engineLabel(stock)}` : `${baseline.precision} baseline`;
  const overPeer = stock?.engine !== "llama.cpp" && gain?.over_peer;
  return tiles([
    [`${figure(ms[1] / ms[0])}×`, `the speed of the ${rival}${predicted}`],
    ...overPeer ? [[`${figure(overPeer)}×`, "the speed of that file on llama.cpp"] as const] : [],
    [`${figure(ms[0])} ms`, `per token${onChats ? " on chats" : ""}, against ${figure(ms[1])} ms`],
    [
      formatBytes(own.memoryBytes + (draft?.memory_bytes ?? 0)),
      `peak memory, against ${formatBytes(other.memoryBytes)}`,
    ],
    [
      signedPercent(own.loss),
      `perplexity${predicted}, a measure of wrong predictions${
        stock ? `; the stock file has ${signedPercent(other.loss)}` : ""
      }`,
    ],
  ]);
}

export function variantTable(result: Result): Table {
  const { choice, baseline, frontier, limits } = result;
  const { variants } = comparisonOf(result);
  return new Table(
    "Variants",
    variants.map((each) => ({
      "Variant": nameOf(each, variants),
      "Standing": [
        isSame(each, choice) && "choice",
        isSame(each, baseline) && "baseline",
        frontier.some((other) => isSame(each, other)) && "frontier",
        ...(each.misses ?? []).map((limit) => `misses ${describeLimit(limit, limits[limit]!)}`),
        each.check?.fault,
        each.onlyTimed && ONLY_TIMED,
      ].filter(Boolean).join("; "),
      ...speedCells(each),
      ...qualityCells(each),
      "File (MiB)": mebibytes(each.bytes),
    })),
  );
}

function draftFacts(draft: ChosenDraft): Table {
  return facts("One greedy client, on chats", {
    "Draft": `${draft.model} ${describeRecipe(draft)}`,
    "Tokens a step": draft.tokens_per_step,
    "Guesses that were right (%)": percent(draft.acceptance),
    "Tokens/s with the draft": 1000 / draft.ms_per_token,
    "Tokens/s without": 1000 / draft.plain_ms_per_token,
    "Tokens/s on text that drafts badly": draft.hard_text_ms_per_token &&
      1000 / draft.hard_text_ms_per_token,
    "Memory that it adds (MiB)": mebibytes(draft.memory_bytes),
  });
}

export function predictionTable({ variants }: Result): Table {
  return new Table(
    "Predictions",
    variants.filter(({ predicted }) => predicted).map((each) => {
      const { measured } = each;
      const predicted = each.predicted!;
      return {
        "Variant": nameOf(each, variants),
        "Predicted ms per token": ranged(
          predicted.decode_ms_per_token,
          predicted.decode_ms_interval,
        ),
        "Measured ms per token": measured?.decode_ms_per_token,
        "Error (%)": measured &&
          percent(predicted.decode_ms_per_token / measured.decode_ms_per_token - 1),
        "Predicted first token (ms)": ranged(
          predicted.first_token_ms,
          predicted.first_token_ms_interval,
        ),
        "Measured first token (ms)": measured?.first_token_ms,
        "Predicted memory (MiB)": mebibytes(
          predicted.peak_memory_bytes,
          predicted.peak_memory_interval,
        ),
        "Measured memory (MiB)": mebibytes(measured?.peak_memory_bytes),
        "Predicted loss (%)": percent(predicted.quality_loss),
        "Measured loss (%)": percent(measured?.quality_loss),
        "Outside training": predicted.outside_training.join("; "),
      };
    }),
  );
}

/** The baseline first, then the choice, then whatever failed the check. */
function samples({ baseline, choice, variants }: Result): Block[] {
  const shown = [baseline, choice, ...variants.filter(({ check }) => check?.fault)]
    .filter((each): each is Outcome => !!each?.check)
    .filter((each, at, all) => all.findIndex((other) => isSame(each, other)) === at);
  const prompts = new Set(shown.flatMap(({ check }) => check!.samples.map(({ prompt }) => prompt)));
  return [...prompts].flatMap((prompt) => [
    `Prompt: “${prompt}”`,
    texts(shown.map((each) => {
      const { samples, fault } = each.check!;
      const role = each === baseline ? "Baseline" : fault ? `Refused (${fault})` : "Choice";
      const sample = samples.find((sample) => sample.prompt === prompt);
      return [`${role}: ${nameOf(each, variants)}`, sample?.output ?? ""];
    })),
  ]);
}

function conditions({ host, workload, baseline, choice, provenance, time }: Result): Table {
  const { measured } = baseline;
  return facts("Conditions", {
    "Processor": host.cpu,
    "Usable": `${counted(host.threads, "thread")}, ${formatBytes(host.memory_bytes)}`,
    "Read bandwidth (GB/s)": host.bandwidth_gb_per_s,
    "Versions": Object.entries(host.versions).map((pair) => pair.join(" ")).join(", "),
    "Workload": describeWorkload(workload),
    "Quality text": measured &&
      `${counted(measured.tokens, "token")}, in windows of ${measured.window_tokens}`,
    "Baseline": baseline.model,
    "Settings of the choice": choice &&
      Object.entries(choice.settings).filter(([, value]) => value !== undefined)
        .map((pair) => pair.join(" ")).join(", "),
    "Policy": `Trained on ${counted(provenance.trained_rows, "measurement")} and ` +
      `adapted by ${provenance.local_rows} from this host`,
    "Time": time,
  });
}
