// Runs one job of aside.ts off the HTTP thread.
import { InputError, messageOf } from "../../base/errors.ts";

const JOBS = {
  recommend: async () => (await import("../../optimize/recommend.ts")).recommend,
  plan: async () => (await import("../../optimize/plan.ts")).makePlan,
};
export type Jobs = { [Name in keyof typeof JOBS]: Awaited<ReturnType<typeof JOBS[Name]>> };

const port = self as unknown as MessagePort;
// A message is lost if it comes while a module that this one imports is still awaiting something.
port.onmessage = async ({ data: { name, options } }) =>
  port.postMessage(
    await (await JOBS[name as keyof Jobs]())(options).then(
      (result) => ({ result }),
      (error) => ({ message: messageOf(error), badInput: error instanceof InputError }),
    ),
  );
