import { SYNTHETIC, typicalSpeeds } from "../measure/rows.ts";
import type { Chart } from "../report/chart.ts";
import { computeChart, describeHost, hostTable, type Profile } from "../report/host.ts";
import { notMeasured, picker, source, tiles } from "../report/markup.ts";
import { scatter } from "../report/plots.ts";
import { latestTimings } from "../report/sweep.ts";
import { figure } from "../report/table.ts";
import { engineName, recipeName, shortName } from "../report/variants.ts";
import type { Evidence } from "./evidence.ts";
import { scenariosIn } from "./scenarios.ts";
import type { Topic } from "./topic.ts";

const SHORT_PROMPT_TOKENS = 128;

/** Each host with the medians of its profiles. The one with the most rows comes first. */
function hostsOf({ rows, choices }: Evidence): Profile[] {
  const profiles: Profile[] = [...rows, ...Object.values(choices)].map(({ host }) => host);
  return [...Map.groupBy(profiles, ({ key }) => key).values()].sort((a, b) => b.length - a.length)
    .map((same) => ({ ...same.at(-1)!, ...typicalSpeeds(same), load: undefined }));
}

/** For one sequence with a short prompt, on all threads. */
function bandwidthChart(evidence: Evidence, host: Profile): Chart {
  const timed = latestTimings(evidence.rows.filter((row) => row.kind === "timing"))
    .map(({ variant, ...run }) => ({ ...variant, ...run }));
  const searched = scenariosIn(evidence).filter(({ command }) => command === "optimize")
    .flatMap(({ variants, host, workload }) =>
      variants.map((each) => ({ ...each, host, workload }))
    );
  const plain = [...timed, ...searched].filter(({ settings, workload, host: { key } }) =>
    key === host.key && settings.threads === host.threads && settings.gpu_layers === 0 &&
    workload.concurrency === 1 && workload.prompt_tokens <= SHORT_PROMPT_TOKENS
  );
  return scatter(
    "Measured time against the time to read the file once",
    { x: "File size over bandwidth, ms", y: "Measured ms per token", log: "xy", diagonal: true },
    plain.map((each) => ({
      x: each.bytes / host.bandwidth_gb_per_s / 1e6,
      y: each.measured!.decode_ms_per_token,
      series: engineName(each) + (each.method === SYNTHETIC ? ", synthetic weights" : ""),
      label: `${shortName(each.model)} ${recipeName(each)}`,
    })),
  );
}

export const HOST_PAGE: Topic = {
  name: "host",
  label: "Host",
  question: "What can the machine do?",
  sections: (evidence) => [
    {
      blocks: hostsOf(evidence).length
        ? [
          picker(
            "Host",
            hostsOf(evidence).map((host, at) => [describeHost(host), [
              tiles([
                [`${figure(host.bandwidth_gb_per_s)} GB/s`, "reading from memory"],
                [`${figure(host.gflops)} GFLOP/s`, "in f32 matrix products"],
                [`${figure(host.int8_gops)} GOP/s`, "in int8 matrix products"],
              ]),
              "Each token reads nearly every weight, so bandwidth sets the pace of generation. On " +
              "the grey line a variant runs at that pace. A point can lie below it when the " +
              "weights fit in the cache, or when part of the file is not read.",
              bandwidthChart(evidence, host),
              "A prompt is read many tokens at a time, so arithmetic sets the time to the first token.",
              computeChart(host),
              hostTable(host, `Host ${at + 1}`),
            ]]),
          ),
          source("lathe profile", "as stored with each measurement; speeds are medians."),
        ]
        : [notMeasured("lathe sweep")],
    },
  ],
};
