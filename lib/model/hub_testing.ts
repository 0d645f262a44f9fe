// A Hub on loopback, with an empty cache and no token.
import { createHash } from "node:crypto";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { tempFolder, withEnv } from "../base/testing.ts";

type Files = Record<string, Uint8Array<ArrayBuffer>>;
const ROUTE = /^\/(?:api\/models\/)?([^/]+\/[^/]+)\/(revision|tree|resolve)\/([^/]+)\/?(.*)/;

export function filesIn(folder: string): Files {
  return Object.fromEntries(
    readdirSync(folder).map((name) => [name, Deno.readFileSync(join(folder, name))]),
  );
}

export async function mockHub() {
  const stack = new AsyncDisposableStack();
  const { path: home } = stack.use(await tempFolder());
  const commits = new Map<string, string>();
  const trees = new Map<string, Files>();
  const hub = {
    home,
    cache: join(home, "cache"),
    requests: [] as { path: string; range: string | null; authorization: string | null }[],
    /** Gives another answer than the usual one, to play a fault. */
    intercept: (_request: Request, usual: Response): Response | Promise<Response> => usual,
    /** Publishes `owner/name` or `owner/name@branch`, and gives its commit. */
    add(id: string, files: Files): string {
      const commit = createHash("sha1").update(`${trees.size}`).digest("hex");
      const [repo, branch = "main"] = id.split("@");
      commits.set(`${repo}@${branch}`, commit).set(`${repo}@${commit}`, commit);
      trees.set(commit, files);
      return commit;
    },
    fetched: () => hub.requests.flatMap(({ path }) => ROUTE.exec(path)?.[4] || []),
    stop: () => server.shutdown(),
    [Symbol.asyncDispose]: () => stack.disposeAsync(),
  };

  function answer(path: string, range: string | null): Response {
    const [, repo, route, revision, file] = (ROUTE.exec(path) ?? []).map(decodeURIComponent);
    const sha = commits.get(`${repo}@${revision}`);
    if (!sha) {
      const code = commits.has(`${repo}@main`) ? "RevisionNotFound" : "RepoNotFound";
      return new Response(null, { status: 404, headers: { "x-error-code": code } });
    }
    const files = trees.get(sha)!;
    if (route === "revision") return Response.json({ sha });
    if (route === "tree") return Response.json(Object.entries(files).map(listed));
    if (!files[file]) return new Response(null, { status: 404 });
    const { oid, lfs, size } = listed([file, files[file]]);
    const headers = {
      "x-repo-commit": sha,
      "etag": `"${lfs?.oid ?? oid}"`,
      "x-linked-size": `${size}`,
    };
    const start = Number(/\d+/.exec(range ?? "")?.[0] ?? 0);
    return new Response(files[file].subarray(start), { status: range ? 206 : 200, headers });
  }

  const server = stack.use(
    Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, (request) => {
      const path = new URL(request.url).pathname;
      const range = request.headers.get("range");
      if (request.method !== "HEAD") {
        hub.requests.push({ path, range, authorization: request.headers.get("authorization") });
      }
      return hub.intercept(request, answer(path, range));
    }),
  );
  stack.use(withEnv({
    HF_ENDPOINT: `http://127.0.0.1:${server.addr.port}`,
    HF_HOME: home,
    HF_HUB_CACHE: hub.cache,
    HF_HUB_OFFLINE: "0",
    HF_HUB_DISABLE_IMPLICIT_TOKEN: "",
    HF_TOKEN: "",
    HF_TOKEN_PATH: "",
    HUGGING_FACE_HUB_TOKEN: "",
  }));
  return hub;
}

function listed([path, bytes]: [string, Uint8Array]) {
  const oid = createHash("sha1").update(`blob ${bytes.length}\0`).update(bytes).digest("hex");
  const lfs = /\.(safetensors|gguf)$/.test(path)
    ? { oid: createHash("sha256").update(bytes).digest("hex") }
    : undefined;
  return { type: "file", path, size: bytes.length, oid, lfs };
}
