import { check } from "../../core/errors.ts";

export interface Slice {
  readonly start: number | null;
  readonly end: number | null;
  readonly step: number;
}

const BOUND = /^([+-]?\d+|None|null)?$/;

/** Reads what Python takes between brackets for one dimension: `"..."`, a slice such as `"1:-1:2"`, or an integer. */
export function parseIndexString(text: string): "..." | Slice | number {
  if (text.trim() === "...") return "...";
  const parts = text.split(":").map((part) => part.trim());
  const [start, end = null, step = null] = parts.map((part) => (/\d/.test(part) ? Number(part) || 0 : null));
  check(
    parts.length <= 3 && parts.every((part) => BOUND.test(part)) && (parts.length > 1 || start !== null),
    () =>
      `${JSON.stringify(text)} is not an index: expected "...", or a slice such as ":", "1:" or "1:-1:2"` +
      (text.includes(",") ? ", with one argument for each dimension" : ""),
  );
  if (start !== null && parts.length === 1) return start;
  check(step === null || step > 0, () => `the step of "${text}" must be positive: use flip to reverse`);
  // Anything past 32 bits is past the end of every tensor, and kernels take no more.
  const clamp = (bound: number): number => Math.max(Math.min(bound, 2 ** 31 - 1), -(2 ** 31));
  return { start: start === null ? null : clamp(start), end: end === null ? null : clamp(end), step: clamp(step ?? 1) };
}
