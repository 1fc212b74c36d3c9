import type * as Runtime from "./runtime.ts";

/** Only with JSPI can Python wait for a promise, such as a GPU's answer. */
export const PYTHON_CAN_WAIT = "Suspending" in WebAssembly;

export const pythonRuntime = (): Promise<typeof Runtime> =>
  import("./runtime.ts").catch((cause: unknown) => {
    throw new Error("Python could not be downloaded; check the connection, and reload the page", { cause });
  });
