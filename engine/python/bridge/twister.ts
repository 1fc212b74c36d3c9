/** The Mersenne Twister MT19937, with the ways in which PyTorch's CPU generator turns its words into numbers. */
const WORDS = 624;
const SHIFT = 397;

export class Twister {
  private readonly state = new Uint32Array(WORDS);
  private position = WORDS;
  /** The second value of the last pair that `normal` made, or NaN. */
  private spare = NaN;

  constructor(seed: bigint) {
    const { state } = this;
    state[0] = Number(BigInt.asUintN(32, seed));
    for (let at = 1; at < WORDS; at++) state[at] = Math.imul(1812433253, state[at - 1] ^ (state[at - 1] >>> 30)) + at;
  }

  save(): Float64Array {
    return Float64Array.of(...this.state, this.position, this.spare);
  }

  load(saved: Float64Array): void {
    this.state.set(saved.subarray(0, WORDS));
    [this.position, this.spare] = saved.subarray(WORDS);
  }

  private twist(): void {
    const { state } = this;
    for (let at = 0; at < WORDS; at++) {
      const mixed = (state[at] & 0x80000000) | (state[(at + 1) % WORDS] & 0x7fffffff);
      state[at] = state[(at + SHIFT) % WORDS] ^ (mixed >>> 1) ^ (mixed & 1 ? 0x9908b0df : 0);
    }
    this.position = 0;
  }

  word(): number {
    if (this.position === WORDS) this.twist();
    let word = this.state[this.position++];
    word ^= word >>> 11;
    word ^= (word << 7) & 0x9d2c5680;
    word ^= (word << 15) & 0xefc60000;
    return (word ^ (word >>> 18)) >>> 0;
  }

  wide(): bigint {
    return (BigInt(this.word()) << 32n) | BigInt(this.word());
  }

  /** In [0, 1), with this many bits: up to 24 from one word, or 53 from two. */
  uniform(bits: number): number {
    if (bits <= 24) return (this.word() & ((1 << bits) - 1)) / (1 << bits);
    return ((this.word() & 0x1fffff) * 2 ** 32 + this.word()) / 2 ** 53;
  }

  normal(): number {
    const { spare } = this;
    this.spare = NaN;
    if (!Number.isNaN(spare)) return spare;
    const angle = 2 * Math.PI * this.uniform(53);
    const radius = Math.sqrt(-2 * Math.log1p(-this.uniform(53)));
    this.spare = radius * Math.sin(angle);
    return radius * Math.cos(angle);
  }

  /** Standard normal values, made sixteen at a time. The last sixteen are drawn again if the count leaves a rest. */
  fillNormal(values: Float32Array | Float64Array, bits: number, isHalf: boolean): void {
    const draw = (start: number, end: number): void => {
      for (let at = start; at < end; at++) values[at] = this.uniform(bits);
    };
    const transform = (start: number): void => {
      for (let at = start; at < start + 8; at++) {
        const [radius, angle] = [Math.sqrt(-2 * Math.log(1 - values[at])), 2 * Math.PI * values[at + 8]];
        values[at] = radius * Math.cos(angle);
        values[at + 8] = radius * Math.sin(angle);
      }
    };
    const { length } = values;
    draw(0, isHalf ? length - (length % 16) : length);
    for (let start = 0; start + 16 <= length; start += 16) transform(start);
    if (length % 16 === 0) return;
    draw(length - 16, length);
    transform(length - 16);
  }
}
