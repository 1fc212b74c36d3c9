const multiplyHigh = (a: number, b: number): number => Number((BigInt(a) * BigInt(b)) >> 32n);

/** Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), on unsigned words. */
export function philox(counter: readonly number[], key: readonly number[]): number[] {
  let [c0, c1, c2, c3] = counter.map((word) => word >>> 0);
  let [k0, k1] = key.map((word) => word >>> 0);
  for (let round = 0; round < 10; round++) {
    [c0, c1, c2, c3] = [
      (multiplyHigh(0xcd9e8d57, c2) ^ c1 ^ k0) >>> 0,
      Math.imul(0xcd9e8d57, c2) >>> 0,
      (multiplyHigh(0xd2511f53, c0) ^ c3 ^ k1) >>> 0,
      Math.imul(0xd2511f53, c0) >>> 0,
    ];
    k0 = (k0 + 0x9e3779b9) >>> 0;
    k1 = (k1 + 0xbb67ae85) >>> 0;
  }
  return [c0, c1, c2, c3];
}

/** The loop IR's `random`, as a signed word. */
export const randomBits = (seedLow: number, seedHigh: number, offset: number, index: number): number =>
  philox([index >> 2, 0, offset, 0], [seedLow, seedHigh])[index & 3] | 0;
