/** What has to be awaited. */
import { allArrived } from "../../backend/runtime/late.ts";
import type { HostArray } from "../../core/host-array.ts";
import { asReal, beginMove, type Device, read, type Tensor } from "../../host/index.ts";
import { handOut, saveModes } from "./blocks.ts";
import { yieldIfDue } from "./finalizers.ts";

/** The elements as they are at the time of the call, in row-major order and stored form, passed through `convert`. */
export function readElements<T>(tensor: Tensor, reason: string, convert: (elements: HostArray) => T): Promise<T> {
  return handOut(Promise.all([read(asReal(tensor), reason), yieldIfDue()]).then(([elements]) => convert(elements)));
}

export function move(tensor: Tensor, device: Device): Promise<Tensor> {
  if (tensor.storage.device === device) return handOut(allArrived()?.then(() => tensor) ?? tensor);
  const [arrive, step] = [beginMove(tensor, device), saveModes()];
  return readElements(tensor, "a tensor was moved to another device", (elements) => step(() => arrive(elements)));
}
