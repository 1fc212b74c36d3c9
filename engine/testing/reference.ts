import * as torch from "../index.ts";
import { createReferenceBackend } from "../backend/runtime/reference/index.ts";
import { type Device, deviceNamed, installBackend } from "../host/tensor/devices.ts";

let reference: Device | undefined;

/** Runs `body` with the plain interpreter as the CPU device. */
export async function onReference<T>(body: () => T | Promise<T>): Promise<T> {
  const real = deviceNamed("cpu");
  reference = installBackend("cpu", reference?.backend ?? createReferenceBackend(), reference);
  try {
    return await torch.device("cpu", body);
  } finally {
    installBackend("cpu", real.backend, real);
  }
}
