// Runs one `POST /policy/recommend` off the HTTP thread.
import { InputError, messageOf } from "../../base/errors.ts";
import { recommend } from "../../optimize/recommend.ts";

const port = self as unknown as MessagePort;
port.onmessage = async ({ data: options }) =>
  port.postMessage(
    await recommend(options).then(
      (result) => ({ result }),
      (error) => ({ message: messageOf(error), badInput: error instanceof InputError }),
    ),
  );
