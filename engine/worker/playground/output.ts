import { check } from "../../core/errors.ts";
import { Tensor } from "../../index.ts";
import { type Cell, type ChartOptions, LIMITS, type Report } from "../../protocol/index.ts";
import { elementsNow } from "../../torch/api/inspect.ts";
import { report, reportLater } from "../channel.ts";
import { print } from "../console.ts";

export type PlotOptions = ChartOptions;
/** What `item()` gives. */
type Scalar = number | bigint | boolean;
type Numbers = Scalar | ArrayLike<Scalar | null> | Tensor;

const isScalar = (value: unknown): value is Scalar => ["number", "bigint", "boolean"].includes(typeof value);

function isNumbers(value: unknown): value is Numbers {
  if (Array.isArray(value)) return value.every((item) => item === null || isScalar(item));
  return isScalar(value) || value instanceof Tensor || ArrayBuffer.isView(value);
}

const toList = (value: Exclude<Numbers, Tensor>): number[] =>
  isScalar(value) ? [Number(value)] : Array.from(value, (item) => Number(item ?? NaN));

type Values = ArrayLike<number | bigint>;

/** What is on the CPU is reported at once, since a script that goes on to hang never lets a read finish. */
function reportOnceRead(tensors: readonly Tensor[], describe: (values: readonly Values[]) => Report[]): void {
  const reads = tensors.map((tensor) => elementsNow(tensor) ?? tensor.array());
  if (reads.some((read) => read instanceof Promise)) reportLater(Promise.all(reads).then(describe));
  else report(...describe(reads as Values[]));
}

/**
 * Adds a point, or many, to a live chart. `y` may name several series. Tensors are read without holding up the script.
 *
 * ```ts
 * plot("Loss", step, { train: loss }, { xLabel: "step" });
 * ```
 */
export function plot(chart: string, x: Numbers, y: Numbers | Record<string, Numbers>, options: PlotOptions = {}): void {
  const named = isNumbers(y) || Array.isArray(y) ? [[String(chart), y] as const] : Object.entries(y ?? {});
  const columns = [x, ...named.map(([, values]) => values)];
  check(
    named.length > 0 && columns.every(isNumbers),
    "plot(chart, x, y) takes numbers, arrays of numbers or tensors. Is an await missing?",
  );
  const lengths = columns.map((column) => (column instanceof Tensor ? column.numel() : toList(column).length));
  check(new Set(lengths).size === 1, () => `plot() needs as many x as y values, and got ${lengths.join(" and ")}`);
  const { xLabel, yLabel, logX, logY, scatter } = options;
  const style = { xLabel, yLabel, logX, logY, scatter };
  for (const [key, value] of Object.entries(style)) {
    const type = key.endsWith("Label") ? "string" : "boolean";
    check(value === undefined || typeof value === type, () => `plot(): ${key} must be a ${type}`);
  }
  const points = ([xs, ...ys]: number[][]): Report[] => {
    const kept = [...xs.keys()].filter((index) => Number.isFinite(xs[index]));
    return named.map(([series], column) => ({
      type: "points",
      chart: String(chart),
      series,
      x: kept.map((index) => xs[index]),
      y: kept.map((index) => (Number.isFinite(ys[column][index]) ? ys[column][index] : null)),
      options: Object.fromEntries(Object.entries(style).filter(([, value]) => value !== undefined)),
    }));
  };
  const lists = columns.map((column) => (column instanceof Tensor ? column : toList(column)));
  const tensors = lists.filter((list) => list instanceof Tensor);
  reportOnceRead(tensors, (values) =>
    points(lists.map((list) => (list instanceof Tensor ? toList(values[tensors.indexOf(list)]) : list))),
  );
}

function checkPixels(name: string, height: number, width: number): void {
  check(height * width > 0, `${name}() got an empty tensor`);
  check(height * width <= LIMITS.picturePixels, `${name}() shows up to 4096×4096 cells, and got ${height}×${width}`);
}

/**
 * Shows a tensor of shape [H, W], [C, H, W] or, as a grid, [N, C, H, W], with 1, 3 or 4 channels. Floats run from 0 to
 * 1 and integers to 255. A later image with the same title replaces it.
 */
export function image(title: string, pixels: Tensor): void {
  check(pixels instanceof Tensor, "image(title, pixels) takes a tensor");
  const { shape, dtype } = pixels;
  const [count, channels, rows, columns] = [1, 1, ...shape].slice(-4);
  check(
    shape.length >= 2 && shape.length <= 4 && [1, 3, 4].includes(channels),
    `image() takes [H, W], [C, H, W] or [N, C, H, W] with 1, 3 or 4 channels, and got [${shape.join(", ")}]. For [H, W, C], use permute(2, 0, 1)`,
  );
  const across = Math.min(count, Math.ceil(Math.sqrt(2 * count)));
  const [width, height] = [across * (columns + 1) - 1, Math.ceil(count / across) * (rows + 1) - 1];
  checkPixels("image", pixels.numel() > 0 ? height : 0, width);
  const scale = dtype.includes("int") ? 1 : 255;
  const draw = ([values]: readonly Values[]): Report[] => {
    const rgba = new Uint8ClampedArray(4 * width * height);
    for (let tile = 0; tile < count; tile++) {
      const corner = Math.floor(tile / across) * (rows + 1) * width + (tile % across) * (columns + 1);
      for (let cell = 0; cell < rows * columns; cell++) {
        const target = 4 * (corner + Math.floor(cell / columns) * width + (cell % columns));
        rgba[target + 3] = 255;
        for (let channel = 0; channel < Math.max(channels, 3); channel++) {
          rgba[target + channel] =
            scale * Number(values[(tile * channels + (channel % channels)) * rows * columns + cell]);
        }
      }
    }
    return [{ type: "picture", picture: { kind: "image", title: String(title), width, height, rgba } }];
  };
  reportOnceRead([pixels], draw);
}

export interface HeatmapOptions {
  /** Names for the rows and the columns, such as tokens. */
  readonly rows?: readonly string[];
  readonly columns?: readonly string[];
}

/** Shows a matrix in colours, with a scale. A later one with the same title replaces it. */
export function heatmap(title: string, matrix: Tensor, options: HeatmapOptions = {}): void {
  check(matrix instanceof Tensor, "heatmap(title, matrix) takes a tensor");
  check(matrix.shape.length === 2, `heatmap() takes a matrix, and got [${matrix.shape.join(", ")}]`);
  const [height, width] = matrix.shape;
  checkPixels("heatmap", height, width);
  const [rows, columns] = [options.rows, options.columns].map((names) => names && Array.from(names, String));
  const draw = ([data]: readonly Values[]): Report[] => {
    const values = Float32Array.from(data, Number);
    return [
      { type: "picture", picture: { kind: "heatmap", title: String(title), width, height, values, rows, columns } },
    ];
  };
  reportOnceRead([matrix], draw);
}

function cellOf(value: unknown, column: string): Cell {
  if (value === undefined || value === null) return null;
  check(
    typeof value !== "object" && typeof value !== "function",
    `table() takes text, numbers and booleans, and "${column}" holds an object. Read a tensor with await item()`,
  );
  return typeof value === "boolean" || Number.isFinite(value) ? (value as Cell) : String(value);
}

/**
 * Shows rows in the Benchmarks panel, with a column for each key. The table travels in links, and a later one with the
 * same title replaces it.
 */
export function table(title: string, rows: readonly object[]): void {
  check(
    Array.isArray(rows) && rows.every((row) => typeof row === "object" && row !== null),
    "table(title, rows) takes an array of objects",
  );
  const columns = [...new Set(rows.flatMap((row) => Object.keys(row)))];
  check(
    rows.length <= LIMITS.tableRows && columns.length <= LIMITS.tableColumns,
    `table() shows up to ${LIMITS.tableRows} rows of ${LIMITS.tableColumns} columns, and got ${rows.length} of ${columns.length}`,
  );
  const cells = rows.map((row) => columns.map((column) => cellOf(Reflect.get(row, column), column)));
  report({ type: "table", table: { title: String(title), columns, rows: cells } });
}

/** Sets the progress bar. */
export function progress(done: number, total: number, label = ""): void {
  report({ type: "progress", fraction: Math.max(0, Math.min(1, done / total)) || 0, label: String(label) });
}

/** Prints with no line end, as for text that is generated a token at a time. */
export const write = (text: string): void => print("log", [text], "");
