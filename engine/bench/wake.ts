/**
 * A GPU lowers its clock under a light load, such as building shaders or a slow rival's turn, and is slow
 * to raise it again. A page cannot set the clock, so heavy work goes before a batch, off the stopwatch, for every contender alike.
 */
import * as torch from "../index.ts";

const SIDE = 2048;
/** In milliseconds: how long the work goes on, and how long the clock then stays up. */
const WAKING = { takes: 600, lasts: 2500 };

let awakeUntil = 0;

export async function wakeDevice(): Promise<void> {
  if (performance.now() < awakeUntil) return;
  const matrix = torch.ones(SIDE, SIDE);
  for (const end = performance.now() + WAKING.takes; performance.now() < end;) {
    for (let call = 0; call < 32; call++) matrix.matmul(matrix).dispose();
    await torch.synchronize();
  }
  matrix.dispose();
  awakeUntil = performance.now() + WAKING.lasts;
}
