import type { KernelProfile, Measurement } from "../../engine/bench/index.ts";

const digits = (value: number): string => (value >= 100 ? value.toFixed(0) : value.toPrecision(3));

export const showTime = (milliseconds: number): string =>
  milliseconds < 0.1 ? `${digits(milliseconds * 1000)} µs` : `${digits(milliseconds)} ms`;

function showRates({ flops, bytes }: { flops?: number; bytes?: number }, milliseconds: number): string[] {
  const rate = (amount: number | undefined, unit: string): string => {
    if (!amount || milliseconds === 0) return "";
    const giga = amount / milliseconds / 1e6;
    return giga >= 1000 ? `${digits(giga / 1000)} T${unit}/s` : `${digits(giga)} G${unit}/s`;
  };
  return [rate(flops, "FLOP"), rate(bytes, "B")];
}

const columns = (cells: readonly string[], widths: readonly number[]): string =>
  cells
    .map((cell, i) => (widths[i] < 0 ? cell.padEnd(-widths[i]) : cell.padStart(widths[i] ?? 0)))
    .join("  ")
    .trimEnd();

const WIDTHS = [-34, 9, 18, 9, 18, 13, 10];
export const HEADING = columns(["", "median", "lowest, highest", "host", "first call (host)", "", ""], WIDTHS);

/** Its time over the larger of two: its FLOPs at the plain case's rate, and its bytes at the streaming rate. */
export function cliffRatio(
  { plain, flops = 0, bytes = 0, timing }: Measurement,
  earlier: readonly Measurement[],
): number | undefined {
  const [compute, stream] = [plain, "copy-f32"].map((name) =>
    earlier.find(({ workload, peer }) => workload === name && !peer),
  );
  if (!timing || !compute?.timing || !compute.flops || !stream?.timing || !stream.bytes) return undefined;
  return (
    timing.median /
    Math.max((flops / compute.flops) * compute.timing.median, (bytes / stream.bytes) * stream.timing.median)
  );
}

function profileLines({ method, kernels }: KernelProfile): string[] {
  const total = kernels.reduce((sum, { milliseconds }) => sum + milliseconds, 0);
  const launches = Math.round(kernels.reduce((sum, kernel) => sum + kernel.launches, 0));
  const rows = kernels.map((kernel) => {
    const { milliseconds, name, kind, phase } = kernel;
    const share = `${((100 * milliseconds) / total).toFixed(1)}%`;
    const cells = [
      showTime(milliseconds),
      share,
      `${Math.round(kernel.launches)}×`,
      ...showRates(kernel, milliseconds),
      phase,
      kind,
      name,
    ];
    return columns(cells, [15, 6, 5, 13, 10, -8, -18]);
  });
  return [`      ${showTime(total)} in ${launches} launches, by ${method}`, ...rows];
}

/** The rows of one workload. `earlier` holds the run's other measurements, for the ratios. */
export function workloadLines(measurements: readonly Measurement[], earlier: readonly Measurement[]): string[] {
  if (measurements.length === 0) return [];
  const best = Math.min(...measurements.flatMap(({ peer, timing }) => (!peer && timing ? timing.median : [])));
  const rows = measurements.flatMap((measurement) => {
    const { variant, timing, firstCall, failure, peer, profile } = measurement;
    if (!timing || !firstCall) return `  ${variant}: FAILED, ${failure}`;
    const cliff = peer ? undefined : cliffRatio(measurement, earlier);
    const notes = [
      timing.median > best || peer ? `${digits(timing.median / best)}× our best time` : "",
      cliff ? `${digits(cliff)}× its bound` : "",
      measurement.note ?? "",
      failure ?? "",
    ];
    const cells = [
      `  ${variant}`,
      showTime(timing.median),
      `${showTime(timing.lowest)}, ${showTime(timing.highest)}`,
      showTime(timing.host),
      `${showTime(firstCall.total)} (${digits(firstCall.host)})`,
      ...showRates(measurement, timing.median),
      notes.filter(Boolean).join("; "),
    ];
    return [columns(cells, WIDTHS), ...(profile ? profileLines(profile) : [])];
  });
  return [`${measurements[0].workload}, ${measurements[0].detail}`, ...rows];
}

/** What compiling gains on the zoo's models that ran in both modes, and the geometric means. */
export function zooLines(measurements: readonly Measurement[]): string[] {
  return ["train", "infer"].flatMap((phase) => {
    const own = measurements.filter(({ workload }) => workload.startsWith("zoo-") && workload.endsWith(`-${phase}`));
    const rows = [...new Set(own.map(({ workload }) => workload))].flatMap((name) => {
      const [eager, compiled] = ["eager", "compiled"].map(
        (mode) => own.find(({ workload, variant }) => workload === name && variant === mode)?.timing?.median,
      );
      return eager && compiled ? [{ name, eager, compiled }] : [];
    });
    if (rows.length === 0) return [];
    const mean = rows.reduce((product, { eager, compiled }) => (product * eager) / compiled, 1) ** (1 / rows.length);
    const cells = [
      ["", "eager", "compiled", "gain"],
      ...rows.map(({ name, eager, compiled }) => [
        name,
        showTime(eager),
        showTime(compiled),
        `${digits(eager / compiled)}×`,
      ]),
      [`geometric mean of ${rows.length}`, "", "", `${digits(mean)}×`],
    ];
    return ["", ...cells.map((row) => columns(row, [-34, 9, 9, 7]))];
  });
}
