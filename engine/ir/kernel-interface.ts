import type { KernelInterface } from "../core/artifacts.ts";
import { bufferName, type Kernel, kernelKey } from "./kernel.ts";
import { DTYPE_OF_TYPE } from "./loop.ts";

/** Two 32-bit hashes, since a collision would put a user's kernel in the wrong place. */
function digest(text: string): string {
  let [first, second] = [0x811c9dc5, 0];
  for (let index = 0; index < text.length; index++) {
    first = Math.imul(first ^ text.charCodeAt(index), 0x01000193);
    second = Math.imul(second + text.charCodeAt(index), 0x9e3779b1) ^ (second >>> 15);
  }
  return `${(first >>> 0).toString(36)}-${(second >>> 0).toString(36)}`;
}

export const interfaceOf = (kernel: Kernel, sizes: readonly number[], device: string): KernelInterface => ({
  key: digest(`${device} ${sizes.join()} ${kernelKey(kernel)}`),
  device,
  sizes,
  tensors: kernel.buffers.map(({ access, dtype }, position) => ({ name: bufferName(access, position), dtype })),
  scalars: kernel.scalars.map((type, slot) => ({ name: `scalar${slot}`, dtype: DTYPE_OF_TYPE[type] })),
});
