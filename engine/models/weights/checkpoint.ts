/** A checkpoint whose tensors are known, and not yet read. */
import type { DType } from "../../core/dtype.ts";
import type { HostArray } from "../../core/host-array.ts";

export interface TensorType {
  readonly dtype: DType;
  readonly shape: readonly number[];
}

/** A stretch of a file. It holds one tensor, or the parts of a packed weight, which have as many rows each. */
export interface Stretch {
  readonly tensors: Readonly<Record<string, TensorType>>;
  /** Rows are read in multiples of this. */
  readonly rowStep?: number;
  /** Some rows of each of its tensors, by name. A tensor of no dimensions has one row. */
  read(this: void, first: number, count: number): Promise<Record<string, HostArray>>;
}

export interface Checkpoint {
  /** In the order of the files, so that a download never has to go back. */
  readonly stretches: readonly Stretch[];
  /** Lets go of the connections. */
  close(): void;
}

export const rowsOf = ({ shape }: TensorType): number => shape[0] ?? 1;
export const rowLengthOf = ({ shape }: TensorType): number => shape.slice(1).reduce((a, b) => a * b, 1);

const CHUNK_ELEMENTS = 2 ** 20;

/** Cuts a stretch into runs of rows that are small enough to hold, and never shorter than `step`. */
export function chunksOf(stretch: Stretch, step = stretch.rowStep ?? 1): [first: number, count: number][] {
  const types = Object.values(stretch.tensors);
  const rows = rowsOf(types[0]);
  const count = step * Math.max(1, Math.floor(CHUNK_ELEMENTS / (step * Math.max(1, ...types.map(rowLengthOf)))));
  return Array.from({ length: Math.ceil(rows / count) || 0 }, (_, at) => [
    at * count,
    Math.min(count, rows - at * count),
  ]);
}
