import { CharSet } from "refa";

export const MAX_CODE_POINT = 0x10ffff;
/** Every character that UTF-8 can hold. */
export const ANY_CHARACTER = range(0, 0xd7ff).union(range(0xe000, MAX_CODE_POINT));

export function range(min: number, max = min): CharSet {
  return CharSet.empty(MAX_CODE_POINT).union([{ min, max }]);
}
