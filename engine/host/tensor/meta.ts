/** The back end of the "meta" device, whose tensors have shapes and dtypes but no elements. */
import type { Backend } from "../../backend/runtime/backend.ts";
import { StateError } from "../../core/errors.ts";

const nothing = (): void => undefined;

function refuseRead(): never {
  throw new StateError(
    "a tensor on the meta device has no values to read or copy: give a module memory with to_empty({ device }), or with load_state_dict(state, { assign: true })",
  );
}

export const createMetaBackend = (): Backend => ({
  runtime: {
    target: { kind: "cpu", maxBuffers: 64, hasFloat64: true },
    info: { description: "shapes without elements", software: false },
    stats: { kernels_built: 0, dispatches: 0, bytes_allocated: 0, peak_bytes_allocated: 0 },
    allocate: () => ({ bytes: 0 }),
    release: nothing,
    upload: nothing,
    download: refuseRead,
    downloadNow: refuseRead,
    synchronize: () => Promise.resolve(),
    emptyCache: nothing,
    startProfile: nothing,
    stopProfile: () => Promise.resolve({ method: "none", timings: [] }),
  },
  prepare: () => ({ run: nothing, ready: Promise.resolve(), listings: () => [] }),
});
