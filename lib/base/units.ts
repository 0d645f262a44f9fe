import { InputError } from "./errors.ts";

const NUMBER = String.raw`(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)`;
const SIZE = new RegExp(String.raw`^${NUMBER}\s*(?:([kmgt])(i?))?b?$`, "i");
const SHARE = new RegExp(String.raw`^${NUMBER}\s*(%?)$`, "i");

/** `2GB` is 2 × 10⁹ bytes, `2 GiB` is 2 × 2³⁰, and a bare number is bytes. */
export function parseBytes(text: string): number {
  const [, amount, prefix, binary] = SIZE.exec(text.trim()) ?? [];
  const power = prefix ? "kmgt".indexOf(prefix.toLowerCase()) + 1 : 0;
  const bytes = Math.round(Number(amount) * (binary ? 1024 : 1000) ** power);
  if (!(bytes > 0 && bytes < Infinity)) {
    throw new InputError(`"${text}" is not a size: write it like 2GiB or 500 MB`);
  }
  return bytes;
}

/** `5%` and `0.05` are the same. A bare number above 1 could mean either, so it is refused. */
export function parseShare(text: string): number {
  const [, amount, percent] = SHARE.exec(text.trim()) ?? [];
  const value = Number(amount);
  if (!Number.isFinite(value)) {
    throw new InputError(`"${text}" is not a share: write it like 5% or 0.05`);
  }
  if (!percent && value > 1) {
    throw new InputError(`"${text}" is ambiguous as a share: write ${amount}% or ${value * 100}%`);
  }
  return percent ? value / 100 : value;
}

export function formatBytes(bytes: number): string {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log2(bytes) / 10)));
  const value = bytes / 1024 ** power;
  const digits = power === 0 || value >= 100 ? 0 : value >= 10 ? 1 : 2;
  return `${value.toFixed(digits)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** Two sizes that are being compared. Where they would round alike, they are given in bytes. */
export function formatBytesApart(a: number, b: number): string[] {
  const alike = formatBytes(a) === formatBytes(b);
  const exact = (bytes: number) => `${Math.round(bytes).toLocaleString("en-US")} bytes`;
  return [a, b].map(alike ? exact : formatBytes);
}

export function formatDuration(seconds: number): string {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  return `${(seconds / 3600).toFixed(1)} h`;
}

export function formatPercent(share: number, digits = 1): string {
  return `${(share * 100).toFixed(digits).replace(/^-(?=[0.]+$)/, "")}%`;
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
}
