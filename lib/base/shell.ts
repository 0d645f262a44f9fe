/** A command for the user to copy. Each word reaches the program as it is, in any POSIX shell. */
export function shellWords(...words: string[]): string {
  return words.map((word) =>
    /^[\w./:@+%,-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`
  ).join(" ");
}
