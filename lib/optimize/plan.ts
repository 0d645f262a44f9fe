// The whole of a plan: the CPU hosts that some traffic takes, beside the GPUs.
import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { InputError } from "../base/errors.ts";
import { flagName, optionsIn } from "../base/options.ts";
import { userPath } from "../base/paths.ts";
import { thisHost } from "../host/identity.ts";
import { modelName } from "../model/checkpoint.ts";
import { shapeFromConfig } from "../model/config.ts";
import type { ModelSize } from "../planner/catalog.ts";
import { HOST_FIELDS, type HostPlan, type PlanRequest } from "../planner/host_schemas.ts";
import { type HostRequest, noHosts, tooLarge } from "../planner/hosts.ts";
import { modelFromLayout, namedModel, type Resolved, resolveModel } from "../planner/hub_model.ts";
import { withMeta } from "../planner/plan.ts";
import { currentPlanner, plannerWith } from "../planner/planner.ts";
import { recommend } from "../planner/recommend.ts";
import { RANKING_FIELDS, WORKLOAD_FIELDS } from "../planner/schemas.ts";
import { readyVariant } from "../variant/given.ts";
import { listVariants } from "../variant/library.ts";
import { runtimesFor } from "../variant/recipe.ts";
import { STOCK_METHOD, STOCK_RECIPE, stockLayout } from "../variant/stock.ts";
import { storedResults } from "./choice.ts";
import { type Form, planOnThisHost } from "./hosted.ts";
import { type Serving, servingOf } from "./serving.ts";
import { findTarget } from "./target.ts";

export type Plan = Awaited<ReturnType<typeof makePlan>>;

/** @param tables CSV files of prices or GPUs, for this call only. Later ones win. */
export async function makePlan(
  request: PlanRequest,
  { tables = [], probe = false }: { tables?: readonly string[]; probe?: boolean } = {},
) {
  const { requests_per_s } = request;
  const [idle] = Object.entries(optionsIn(HOST_FIELDS, request)).find(([, value]) => value) ?? [];
  if (idle && !requests_per_s) throw new InputError(`${flagName(idle)} needs --requests-per-s`);
  const planner = await plannerWith(tables);
  const model = await findModel(request.model_name);
  const forGpus = optionsIn({ ...WORKLOAD_FIELDS, ...RANKING_FIELDS }, request);
  const gpus = withMeta(planner, recommend(planner, forGpus, model.size));
  let host: HostPlan | null = null;
  if (requests_per_s) {
    const traffic = { ...request, requests_per_s };
    const form = "form" in model ? model.form : await formOf(model, request.model_name);
    host = form instanceof InputError
      ? withoutForm(model.size, traffic, form)
      : await planOnThisHost(form, traffic, probe);
  }
  return { host, ...gpus };
}

/** As any command's target, but that MLPerf's names come first and a JSON file is a config. */
export async function findModel(
  given: string,
): Promise<Resolved | { size: ModelSize; form: Form }> {
  const { models } = currentPlanner();
  if (!namedModel(models, given) && !given.endsWith(".json")) {
    const { name, serving } = await findTarget(given);
    const form = await builtForm(name, serving);
    if (form) return { size: modelFromLayout(form.layout, form.model), form };
  }
  return await resolveModel(models, given);
}

async function builtForm(name: string, serving?: Serving): Promise<Form | undefined> {
  const variant = await readyVariant(name);
  if (!variant) return undefined;
  if (variant.layout) return { ...variant, layout: variant.layout, serving };
  throw new InputError(
    `Cannot plan for the architecture of ${name}: try your traffic on it with \`lathe load --rate\``,
  );
}

/** The last choice for a model on this host, or else its stock file. An error says why it has neither. */
async function formOf({ size, config }: Resolved, given: string): Promise<Form | InputError> {
  const isHubId = given.includes("/") && !existsSync(userPath(given));
  const source = size.aliases && !isHubId ? size.aliases.split("|")[0] : given;
  const model = modelName(source.endsWith(".json") ? dirname(userPath(source)) : source);
  const { key } = thisHost();
  const result = (await storedResults()).findLast(({ choice, host }) =>
    choice?.model === model && host.key === key && existsSync(choice.path!)
  );
  if (result) return (await builtForm(result.choice!.path!, servingOf(result)))!;
  const stock = (await listVariants()).find((each) =>
    each.model === model && each.method === STOCK_METHOD &&
    each.precision === STOCK_RECIPE.precision
  );
  if (stock?.path) return (await builtForm(stock.path))!;
  try {
    const shape = shapeFromConfig(config, size.name);
    runtimesFor(shape, STOCK_RECIPE.runtime);
    return { ...STOCK_RECIPE, model, method: STOCK_METHOD, layout: stockLayout(shape) };
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    return error;
  }
}

function withoutForm(size: ModelSize, request: HostRequest, { message }: InputError): HostPlan {
  const host = thisHost();
  const fourBitBytes = size.total_params_b * 1e9 / 2;
  if (fourBitBytes > host.memory_bytes) return tooLarge(host, request, fourBitBytes);
  // The rest of the message is advice on compiling it.
  const [cause] = message.split(/[.;] /);
  const advice = `Try its GGUF file with \`lathe load --rate ${request.requests_per_s}\``;
  return noHosts(host, request, "unsupported", `${cause}. ${advice}`);
}
