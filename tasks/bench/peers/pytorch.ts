import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import { messageOf } from "../../../lib/base/errors.ts";
import { causeOfEnd } from "../../../lib/base/subprocess.ts";

export interface PyTorch extends AsyncDisposable {
  version: string;
  /** Generates for a batch of `clients` copies of the prompt. */
  generate(ask: object): Promise<{ firstTokenMs: number; totalMs: number }>;
}

/** Loads a checkpoint in the Python that `LATHE_PYTHON` names, or gives the reason why it cannot. */
export async function startPyTorch(
  folder: string,
  precision: "f32" | "int8",
  threads: number,
): Promise<PyTorch | string> {
  const script = fileURLToPath(import.meta.resolve("./pytorch.py"));
  try {
    const child = new Deno.Command(Deno.env.get("LATHE_PYTHON") ?? "python3", {
      args: ["-W", "ignore", script, folder, precision, `${threads}`],
      env: { HF_HUB_OFFLINE: "1" },
      ...{ stdin: "piped", stdout: "piped", stderr: "piped" },
    }).spawn();
    const [input, stderr] = [child.stdin.getWriter(), new Response(child.stderr).text()];
    const lines = createInterface({ input: Readable.from(child.stdout) })[Symbol.asyncIterator]();
    const reply = async () => {
      const { done, value } = await lines.next();
      if (!done) return JSON.parse(value);
      await input.close().catch(() => {});
      throw new Error(causeOfEnd(await child.status, await stderr));
    };
    return {
      version: await reply(),
      async generate(ask) {
        await input.write(new TextEncoder().encode(JSON.stringify(ask) + "\n"));
        return await reply();
      },
      async [Symbol.asyncDispose]() {
        await input.close();
        await Promise.all([child.status, stderr]);
      },
    };
  } catch (error) {
    return messageOf(error);
  }
}
