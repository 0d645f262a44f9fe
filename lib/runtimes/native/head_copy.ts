/** Of the 4-bit copy of a head that the engine makes for greedy requests, which timings never do. */
export function headCopyBytes({ vocabSize, width }: { vocabSize: number; width: number }): number {
  return vocabSize * width * 18 / 32;
}
