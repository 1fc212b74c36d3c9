import type { DType } from "./dtype.ts";

export type DeviceName = "cpu" | "webgpu" | "mps" | "meta";

/** The modes that change what an operator computes. They are part of every cache key, so keep them small. */
export interface Settings {
  /** The dtype that matrix products run in, for each device that is under autocast. */
  readonly autocast?: Partial<Readonly<Record<DeviceName, DType>>>;
  /** The default dtype, unless it is float32. */
  readonly float?: DType;
  /** The attention implementations that are allowed; all of them if absent. */
  readonly attention?: readonly string[];
}
