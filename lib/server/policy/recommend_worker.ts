// Runs one `POST /policy/recommend` off the HTTP thread.
import { InputError, messageOf } from "../../base/errors.ts";

const port = self as unknown as MessagePort;
// A message is lost if it comes while a module that this one imports is still awaiting something.
port.onmessage = async ({ data: options }) =>
  port.postMessage(
    await (await import("../../optimize/recommend.ts")).recommend(options).then(
      (result) => ({ result }),
      (error) => ({ message: messageOf(error), badInput: error instanceof InputError }),
    ),
  );
