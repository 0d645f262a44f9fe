import { denoArguments } from "./subprocess.ts";

/** A folder that is removed at the end of the scope. Take it with `await using`. */
export async function tempFolder(): Promise<{ path: string } & AsyncDisposable> {
  const path = await Deno.realPath(await Deno.makeTempDir({ prefix: "lathe-" }));
  return { path, [Symbol.asyncDispose]: () => Deno.remove(path, { recursive: true }) };
}

/** Sets environment variables until the end of the scope. Take it with `using`. */
export function withEnv(values: Record<string, string>): Disposable {
  const before = Object.keys(values).map((name) => [name, Deno.env.get(name)] as const);
  for (const [name, value] of Object.entries(values)) Deno.env.set(name, value);
  return {
    [Symbol.dispose]() {
      for (const [name, value] of before) {
        if (value === undefined) Deno.env.delete(name);
        else Deno.env.set(name, value);
      }
    },
  };
}

/** A temporary folder that is also `LATHE_HOME` until the end of the scope. */
export async function tempHome(): Promise<{ path: string } & AsyncDisposable> {
  const folder = await tempFolder();
  const env = withEnv({ LATHE_HOME: folder.path });
  return {
    path: folder.path,
    async [Symbol.asyncDispose]() {
      env[Symbol.dispose]();
      await folder[Symbol.asyncDispose]();
    },
  };
}

/** Runs `lathe ARGS` in a process of its own. */
export async function runLathe(
  args: string[],
  options: { env?: Record<string, string>; cwd?: string } = {},
): Promise<{ code: number; stdout: string; stderr: string }> {
  const { code, stdout, stderr } = await new Deno.Command(Deno.execPath(), {
    args: denoArguments("tasks/main.ts", ...args),
    ...options,
  }).output();
  const decoder = new TextDecoder();
  return { code, stdout: decoder.decode(stdout), stderr: decoder.decode(stderr) };
}

/** For a program that cannot tell which port it took. */
export function freePort(): number {
  using listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  return listener.addr.port;
}
