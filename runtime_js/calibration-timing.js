// How long to time something, and when the times of two rivals leave no doubt.
// Times are the page's, of enough repeats to outlast the clock's tick, since a device may have no timestamps.

export const MOST_TURNS = 8;
const LEAST_MS = 4;
const LEAST_TICKS = 10;
const MOST_REPEATS = 4096;
const QUIET = 1.1; // the greatest of some times against the least

export class Stopwatch {
  /** A shorter time says too little. */
  leastMs = Math.max(LEAST_MS, LEAST_TICKS * clockTick());

  /** @param {(repeats: number) => Promise<number>} time */
  async longEnough(time, repeats = 1) {
    for (;;) {
      const ms = await time(repeats);
      if (ms >= this.leastMs || repeats === MOST_REPEATS) return { ms, repeats };
      repeats = Math.min(Math.ceil(repeats * Math.min((1.5 * this.leastMs) / ms, 16)), MOST_REPEATS);
    }
  }

  /**
   * The ratio of two rivals' least times, since other work only ever adds. It ends once the times leave no doubt.
   * @template T @param {(rival: T, repeats: number) => Promise<number>} time @param {[T, T]} rivals
   * @param {number} repeats @param {number} firstMs The first rival's first time. @param {number} turns
   * @returns {Promise<number>}
   */
  async inTurns(time, rivals, repeats, firstMs, turns) {
    const times = [[firstMs], [await time(rivals[1], repeats)]];
    for (let turn = 1; ; turn++) {
      const [old, fresh] = times.map((each) => Math.min(...each));
      if (turn >= turns) return fresh ? old / fresh : old + 1;
      if (old < this.leastMs / 2 && repeats < MOST_REPEATS) {
        // Only a hiccup made the first time look long enough.
        const more = await this.longEnough((count) => time(rivals[0], count), Math.min(2 * repeats, MOST_REPEATS));
        return this.inTurns(time, rivals, more.repeats, more.ms, turns - 1);
      }
      const [low, high] = times.map((each) => Math.max(...each) / Math.min(...each)).sort((a, b) => a - b);
      const noise = turn < 3 ? high : low;
      const ratio = Math.max(old / fresh, fresh / old);
      if (turn > 1 && (ratio > noise * (1 + 0.3 / turn) || (turn > 3 && high < QUIET))) turns = 0;
      else for (const i of [0, 1]) times[i].push(await time(rivals[i], repeats));
    }
  }
}

/** Browsers coarsen the clock, some to a millisecond or more. */
function clockTick() {
  const readings = [performance.now()];
  for (let i = 0; i < 1e6 && readings.length < 4; i++) {
    const now = performance.now();
    if (now > readings[0]) readings.unshift(now);
  }
  return readings.length > 1 ? Math.min(...readings.slice(1).map((earlier, i) => readings[i] - earlier)) : 1;
}
