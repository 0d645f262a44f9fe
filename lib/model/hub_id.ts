// How a model on the Hugging Face Hub is named: `owner/name`, `owner/name@revision`, or a URL.
import { unescape } from "node:querystring";
import { InputError } from "../base/errors.ts";

const DEFAULT_REVISION = "main";
const ID = /^\w[\w.-]*(\/\w[\w.-]*)?(@\w[\w.+-]*(\/\w[\w.+-]*)*)?$/;
const PAGE = new RegExp(
  String.raw`^(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/` +
    String.raw`(?<repo>[^/?#]+(?:/(?!(?:tree|blob|resolve)/)[^/?#]+)?)` +
    String.raw`(?:/(?<view>tree|blob|resolve|raw|commit)/(?<revision>refs/\w+/[^/?#]+|[^/?#]+)` +
    String.raw`(?:/(?<path>[^?#]*))?)?`,
  "i",
);

/** `owner/name`, with `@revision` unless that is main, from a Hub id or the URL of a page. */
export function parseHubId(text: string): string | undefined {
  const { id, path, isFolder } = parseHubPath(text) ?? {};
  if (path && (isFolder || path.includes("/"))) {
    throw new InputError(
      `${text} is inside a subfolder of ${id}, and Lathe reads only the top of a repository: ` +
        `fetch it with \`hf download\`, and name the folder`,
    );
  }
  return id;
}

/** As `parseHubId`, with the file or folder that a URL points to. */
export function parseHubPath(
  text: string,
): { id: string; path: string; isFolder: boolean } | undefined {
  const { repo = text, view, revision, path = "" } = PAGE.exec(text)?.groups ?? {};
  const id = (revision ? `${repo}@${unescape(revision)}` : repo).replace(/@main$/, "");
  if (!ID.test(id) || id.includes("..")) return undefined;
  return { id, path: unescape(path), isFolder: view === "tree" };
}

export function splitRevision(id: string): { repo: string; revision: string } {
  const [repo, revision = DEFAULT_REVISION] = id.split("@");
  return { repo, revision };
}
