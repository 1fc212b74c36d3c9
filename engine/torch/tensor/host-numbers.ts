import { check } from "../../core/errors.ts";
import { decodeElements } from "../../core/host-array.ts";
import { asReal, readNow, type Tensor, uploadedElement } from "../../host/index.ts";

/** Whether `hostNumbers` can read it. */
export const isOnHost = (tensor: Tensor): boolean => tensor.device === "cpu" || uploadedElement(tensor) !== undefined;

/** What `array()` gives, if that needs no wait. */
export function elementsNow(tensor: Tensor): ReturnType<typeof decodeElements> | undefined {
  const elements = tensor.storage.provider?.shard ? undefined : readNow(asReal(tensor), "a tensor was drawn");
  return elements && decodeElements(elements, tensor.dtype);
}

/** The elements of a CPU tensor, with no wait: for lengths, counts and orders that library code needs as numbers. */
export function hostNumbers(tensor: Tensor, what = "the tensor"): number[] {
  const elements = readNow(tensor, `${what} is read as numbers`) ?? uploadedElement(tensor);
  check(elements, () => `${what} must be on the CPU, but is on a GPU or still on its way from one: use await t.cpu()`);
  return Array.from<number | bigint, number>(decodeElements(elements, tensor.dtype), Number);
}
