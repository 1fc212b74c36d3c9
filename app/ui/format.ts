export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

export function formatNumber(value: number, digits = 3): string {
  const [size, rounded] = [Math.abs(value), Number(value.toPrecision(digits))];
  if (size !== 0 && (size < 1e-3 || size >= 1e6)) return rounded.toExponential().replace("+", "");
  return String(size >= 10 ** (digits - 1) ? Math.round(value) : rounded);
}

/** Three significant digits, or as many more as it takes to write each of these round numbers as it is. */
export function digitsFor(values: readonly number[]): number {
  let digits = 3;
  while (
    digits < 12 &&
    values.some((value) => Math.abs(Number(formatNumber(value, digits)) - value) > 1e-13 * Math.abs(value))
  )
    digits++;
  return digits;
}

function scaled(value: number, base: number, units: readonly string[]): string {
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log(value) / Math.log(base)) || 0));
  return formatNumber(value / base ** power) + units[power];
}

export const formatBytes = (bytes: number): string => scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
export const formatCount = (count: number): string => scaled(count, 1000, ["", " k", " M", " G", " T"]);
export const formatTime = (milliseconds: number): string => scaled(milliseconds * 1000, 1000, [" µs", " ms", " s"]);
/** A clock that did not tick during a kernel says only that it was short. */
export const formatKernelTime = (milliseconds: number): string =>
  milliseconds > 0 ? formatTime(milliseconds) : "< 1 tick";
export const formatShare = (share: number): string => `${(share * 100).toFixed(share < 0.0995 ? 1 : 0)}%`;
export const plural = (count: number, noun: string, many = `${noun}s`): string =>
  `${count.toLocaleString("en")} ${count === 1 ? noun : many}`;

/** `float32[16, 64]` as `f32[16, 64]`. */
export const shortType = (type: string): string => type.replace(/(b?f|u?i)(?:loat|nt)(\d+)/g, "$1$2");

export const clip = (text: string, length: number): string =>
  text.length > length ? `${text.slice(0, length - 1)}…` : text;

/** Whether each word of the query occurs in the text. */
export function matches(query: string, text: string): boolean {
  const haystack = text.toLowerCase();
  return query
    .toLowerCase()
    .split(/\s+/)
    .every((word) => haystack.includes(word));
}
