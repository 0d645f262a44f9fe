// Writes the files that run `lathe serve` on an exported folder as a service.
import { cp } from "node:fs/promises";
import { userInfo } from "node:os";
import { join, relative } from "node:path";
import manifest from "../../package.json" with { type: "json" };
import { shippedPath } from "../base/paths.ts";
import { denoArguments } from "../base/subprocess.ts";

/** A little over the time that the server gives its requests to finish. */
const STOP_S = 40;

/** For this machine's Deno and Lathe, and the folder where it lies now. */
export function systemdUnit(folder: string): string {
  const quoted = (word: string) => JSON.stringify(word).replace(/[%$]/g, "$&$&");
  const line = [Deno.execPath(), ...denoArguments("tasks/main.ts", "serve", folder)];
  return `[Unit]
Description=Lathe model server
After=network.target

[Service]
User=${userInfo().username}
ExecStart=${line.map(quoted).join(" ")}
# For LATHE_API_KEY.
EnvironmentFile=-/etc/lathe.env
Restart=on-failure
# Only the server gets SIGTERM, so that its engine can finish the requests under way.
KillMode=mixed
TimeoutStopSec=${STOP_S}
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target
`;
}

export const DOCKERFILE = `FROM denoland/deno:${manifest.optionalDependencies.deno}
# Lathe builds its CPU kernels for the machine that it starts on.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev libgomp1 \\
  && rm -rf /var/lib/apt/lists/*
COPY --chown=deno lathe /opt/lathe
WORKDIR /opt/lathe
# Fetches now what serving would fetch at its first use.
RUN deno install --lock=deno.lock --frozen -e tasks/serve.ts \\
  $(find lib -name '*_main.ts' -o -name '*_process.ts') \\
  && for file in runtimes/llama_cpp/binaries runtimes/onnx/session model/encoder_tokenizer; do \\
    deno run -A --lock=deno.lock lib/$file.ts || exit 1; done
COPY --chown=deno . /model
# This user has no home folder to write to.
ENV LATHE_HOME=/tmp/lathe
ENV XDG_CACHE_HOME=/tmp/lathe/cache
USER deno
EXPOSE 8000
# It refuses to start without LATHE_API_KEY. Stop it with: docker stop --timeout ${STOP_S}
ENTRYPOINT ["deno", "run", "-A", "--lock=deno.lock", "--frozen", "tasks/main.ts", "serve", "/model", "--host", "0.0.0.0"]
`;

/** No registry has Lathe, so an image is built from a copy of this very one. */
export async function copyLathe(into: string): Promise<void> {
  const filter = (path: string) => !/_test\.ts$|\btestdata$/.test(relative(shippedPath(), path));
  for (const name of ["lib", "tasks", "data", "docs", "deno.json", "deno.lock", "package.json"]) {
    await cp(shippedPath(name), join(into, name), { recursive: true, filter });
  }
}
