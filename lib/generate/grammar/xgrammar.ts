// XGrammar matches bytes here, not the model's tokens. Over a real vocabulary it needs seconds to
// compile a schema with a maxLength, and most masks would go unused: the drawn token usually fits.
import { createRequire } from "node:module";
import type * as XGrammar from "@mlc-ai/web-xgrammar";
import { BYTE_CHARACTERS } from "../../model/tokenizer.ts";
import { END_TOKEN as END, SET_MARK_TOKEN, spellByte } from "./ebnf.ts";

/** Its tokens are the bytes, `END_TOKEN` and `SET_MARK_TOKEN`. */
export interface Matcher {
  acceptToken(token: number): boolean;
  rollBack(tokens: number): void;
  getNextTokenBitmask(): Promise<Int32Array>;
  dispose(): void;
}

/** Its matchers may outlive it. */
export interface CompiledGrammar {
  matcher(): Promise<Matcher>;
  dispose(): void;
}

let library: Promise<{ xgrammar: typeof XGrammar; compiler: XGrammar.GrammarCompiler }> | undefined;

async function loadLibrary() {
  // The package is a UMD bundle marked as a module: it wants these globals and leaves one behind.
  const globals = { require: createRequire(import.meta.url), __filename: "/", __dirname: "/" };
  Object.assign(globalThis, globals);
  try {
    await import("@mlc-ai/web-xgrammar");
    const { xgrammar } = globalThis as unknown as { xgrammar: typeof XGrammar };
    const bytes = Array.from(
      { length: SET_MARK_TOKEN + 1 },
      (_, byte) => spellByte(byte).map((ascii) => BYTE_CHARACTERS[ascii]).join(""),
    );
    const info = await xgrammar.TokenizerInfo
      .createTokenizerInfo(bytes.with(END, ""), "byte_level", false, bytes.length, [END]);
    return {
      xgrammar,
      compiler: await xgrammar.GrammarCompiler.createGrammarCompiler(info, false),
    };
  } finally {
    for (const name of Object.keys(globals)) Reflect.deleteProperty(globalThis, name);
  }
}

export async function compileEbnf(ebnf: string): Promise<CompiledGrammar> {
  const { xgrammar, compiler } = await (library ??= loadLibrary());
  const grammar = await compiler.compileGrammar(ebnf);
  return {
    matcher: () => xgrammar.GrammarMatcher.createGrammarMatcher(grammar),
    dispose: () => grammar.dispose(),
  };
}
