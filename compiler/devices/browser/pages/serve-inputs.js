// Seeded inputs for any signature, by the rules of compiler/tools/tensors/sample_inputs.py.
import { normal, uniform } from "../../../../runtime_js/random.js";
import { elementCount, isFloat } from "../../../../runtime_js/tensors.js";
/** @import { DType, InputTensor, Signature, TensorSpec } from "../../../../runtime_js/index.js" */

const CHANNEL_COUNTS = [1, 3, 4];
const SMALLEST_PICTURE_SIDE = 8;

/** Every size that the inputs leave open, with its bounds. @param {Signature} signature */
export function openSizes({ inputs, dimensions }) {
  const names = new Set(inputs.flatMap(({ shape }) => shape.filter((axis) => typeof axis === "string")));
  return [...names].map(
    (name) => dimensions.find((each) => each.name === name) ?? { name, min: 0, max: null, typical: 1 },
  );
}

/** @param {TensorSpec & { values?: number }} spec @param {number[]} shape @param {number} seed @returns {InputTensor} */
export function randomInput({ name, dtype, indexLimit, values }, shape, seed) {
  /** @param {number} low @param {number} high */
  const integers = (low, high) => {
    const data = Int32Array.from(uniform(shape, { seed }).data, (draw) => low + Math.floor(draw * (high - low)));
    return { data: isFloat(dtype) ? new Float32Array(data) : data, shape };
  };
  // A scale of 1, or the branch that needs no cache.
  if (values) return dtype === "bool" ? integers(0, 1) : integers(1, 2);
  if (indexLimit) return integers(0, indexLimit);
  if (/mask/i.test(name)) return integers(1, 2);
  if (dtype === "bool") return integers(0, 2);
  return isFloat(dtype) ? { data: normal(shape, { seed }).data, shape } : integers(1, 10);
}

/** Numbers that the user typed, or one for all elements. @param {string} text @param {number[]} shape @returns {InputTensor} */
export function typedInput(text, shape) {
  const numbers = (text.match(/[^\s,[\]]+/g) ?? []).map((word) => {
    if (Number.isNaN(Number(word)) && word !== "NaN") throw new Error(`'${word}' is not a number`);
    return Number(word);
  });
  return { data: numbers.length === 1 ? Array(elementCount(shape)).fill(numbers[0]) : numbers, shape };
}

/**
 * How a tensor holds a picture, if it can.
 * @param {{ shape: (number | string)[], dtype: DType }} tensor
 */
export function pictureLayout({ shape, dtype }) {
  const isOne = (/** @type {number | string} */ size) => size === 1 || typeof size === "string";
  if (shape.length !== 4 || !isOne(shape[0]) || !(isFloat(dtype) || dtype === "uint8")) return undefined;
  for (const [layout, [c, h, w]] of /** @type {const} */ ([
    ["nchw", [1, 2, 3]],
    ["nhwc", [3, 1, 2]],
  ])) {
    const [channels, height, width] = [shape[c], shape[h], shape[w]];
    const isLarge = [height, width].every((side) => typeof side === "string" || side >= SMALLEST_PICTURE_SIDE);
    const fits = typeof channels === "string" ? layout === "nchw" : CHANNEL_COUNTS.includes(channels);
    if (isLarge && fits)
      return { layout, channels: /** @type {1 | 3 | 4} */ (Number(channels) || 3), heightAxis: h, widthAxis: w };
  }
  return undefined;
}
