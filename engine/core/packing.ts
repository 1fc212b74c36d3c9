/**
 * The layout of packed weights. A row of integers of `bits` bits is stored as planes of 8, 4, 2 or 1 bits, one after the
 * other, from the highest bits down. In a plane of width `w`, each four 32-bit words hold 128 / w integers: number `k`
 * of them lies in word `k % 4`, at bit `w · floor(k / 4)`. So one shift of a vector of words gives four neighbours.
 */
export const WORDS_IN_BLOCK = 4;

export const planesOf = (bits: number): number[] => [8, 4, 2, 1].filter((width) => bits & width);

/** The length of a row must be a multiple of this. */
export const blockLength = (bits: number): number => (32 * WORDS_IN_BLOCK) / Math.min(...planesOf(bits));
