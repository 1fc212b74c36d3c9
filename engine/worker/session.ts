import type { DeviceName, Size } from "../protocol/index.ts";

/** What the app chose for this run. */
export const session: { device: DeviceName; size: Size; files: string[] } = { device: "cpu", size: "small", files: [] };
