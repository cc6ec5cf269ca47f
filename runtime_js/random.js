// @ts-self-types="./random.d.ts"
// Seeded tensors. A seed gives the same numbers on every platform.
import { InputError } from "./errors.js";
import { checkShape } from "./tensors.js";

/** @type {typeof import("./random.js").uniform} */
export function uniform(shape, { seed = 0, low = 0, high = 1 } = {}) {
  const next = generator(seed);
  return filled(shape, () => low + (high - low) * next());
}

/** @type {typeof import("./random.js").normal} */
export function normal(shape, { seed = 0, mean = 0, std = 1 } = {}) {
  const next = generator(seed);
  // Box and Muller's transform.
  return filled(shape, () => mean + std * Math.sqrt(-2 * Math.log(1 - next())) * Math.cos(2 * Math.PI * next()));
}

/** @param {readonly number[]} shape @param {() => number} draw */
function filled(shape, draw) {
  const data = new Float32Array(checkShape("shape", shape)).map(draw);
  return { data, shape: [...shape], dtype: /** @type {const} */ ("float32") };
}

/** SFC32, cut to the 24 bits that a float32 holds, so that no draw rounds up to 1. @param {number} seed */
function generator(seed) {
  if (!Number.isSafeInteger(seed)) throw new InputError("seed", `${seed} is not an integer`);
  let [a, b, c, counter] = [0, seed | 0, Math.floor(seed / 2 ** 32) | 0, 1];
  const next = () => {
    const sum = (a + b + counter++) | 0;
    a = b ^ (b >>> 9);
    b = (c + (c << 3)) | 0;
    c = (((c << 21) | (c >>> 11)) + sum) | 0;
    return (sum >>> 8) / 2 ** 24;
  };
  for (let round = 0; round < 12; round++) next();
  return next;
}
