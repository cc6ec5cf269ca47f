// The inputs of the page of `serve`: made up by the shell, typed, or a picture.
import { InputError } from "../../../../runtime_js/errors.js";
import { ARRAYS, elementCount, isFloat } from "../../../../runtime_js/tensors.js";
import { ask } from "./serve-calls.js";
import { unpackTensors } from "./tensors.js";
/** @import { DType, InputTensor } from "../../../../runtime_js/types.js" */

const CHANNEL_COUNTS = [1, 3, 4];
const SMALLEST_PICTURE_SIDE = 8;

/**
 * The inputs that `run --at` tries after so many refusals, if any are left, and the size of each dimension in them.
 * @param {string} name @param {Map<string, number>} at @param {number} refusals
 * @returns {Promise<{ sizes: [string, number][], inputs: Record<string, InputTensor> | null }>}
 */
export async function madeUpInputs(name, at, refusals) {
  const { sizes, inputs } = await ask("inputs", [name, Object.fromEntries(at), refusals]);
  return { sizes, inputs: inputs && unpackTensors(inputs) };
}

/**
 * Values that the user typed, or one for all elements. They are checked here, as the runtime's remedies are for programs.
 * @param {string} text @param {{ name: string, dtype: DType, shape: (number | string)[] }} spec @param {number[]} shape
 * @returns {InputTensor}
 */
export function typedInput(text, { name, dtype, shape: axes }, shape) {
  const where = `input '${name}'`;
  const words = text.match(/[^\s,[\]]+/g) ?? [];
  const { read, allowed } = readerOf(dtype);
  const values = words.map((word) => {
    const value = read(word);
    if (value === undefined) throw new InputError(where, `'${word}' is not a value of ${dtype}`, `type ${allowed}`);
    return value;
  });
  const count = elementCount(shape);
  if (values.length !== 1 && values.length !== count) {
    const sizes = [...new Set(axes.filter((axis) => typeof axis === "string"))].join(" or ");
    const remedy = count > 1 ? `type ${count} values, or one for all` : "type one value";
    const reason = `${values.length} values were typed, and its shape [${shape.join(", ")}] holds ${count}`;
    throw new InputError(where, reason, sizes ? `${remedy}, or change ${sizes}` : remedy);
  }
  return { data: values.length === 1 ? Array(count).fill(values[0]) : values, shape };
}

/** @param {DType} dtype @returns {{ read: (word: string) => any, allowed: string }} `read` refuses with undefined. */
function readerOf(dtype) {
  /** @param {Record<string, number>} names @param {string} word */
  const named = (names, word) => new Map(Object.entries(names)).get(word.toLowerCase());
  if (dtype === "bool") {
    return { read: (word) => named({ 0: 0, 1: 1, false: 0, true: 1 }, word), allowed: "true or false, or 1 or 0" };
  }
  if (isFloat(dtype)) {
    const special = { nan: NaN, inf: Infinity, infinity: Infinity, "-inf": -Infinity, "-infinity": -Infinity };
    const read = (/** @type {string} */ word) => (Number.isFinite(Number(word)) ? Number(word) : named(special, word));
    return { read, allowed: "numbers such as 0.5 or -1e-3, with spaces or commas between them" };
  }
  const range = 1n << BigInt(8 * ARRAYS[dtype].BYTES_PER_ELEMENT);
  const low = dtype.startsWith("int") ? -range / 2n : 0n;
  /** @param {string} word */
  function read(word) {
    const isSmall = Number.isSafeInteger(Number(word));
    if (!isSmall && !/^[-+]?\d+$/.test(word)) return undefined;
    const value = BigInt(isSmall ? Number(word) : word); // a Number would round a large int64
    return value < low || value >= low + range ? undefined : isSmall ? Number(value) : value;
  }
  return { read, allowed: `whole numbers from ${low} to ${low + range - 1n}` };
}

/** @param {File} file @param {number} longest A side beyond this, which no texture holds, is shrunk to it. */
export async function readPicture(file, longest) {
  // Chromium keeps 16 bits a sample in the bitmap of an image, but not in that of a file.
  const image = Object.assign(new Image(), { src: URL.createObjectURL(file) });
  try {
    await image.decode();
    const isLarge = Math.max(image.width, image.height) > longest;
    const size = image.width > image.height ? { resizeWidth: longest } : { resizeHeight: longest };
    return await createImageBitmap(image, { premultiplyAlpha: "none", resizeQuality: "high", ...(isLarge && size) });
  } catch {
    throw new InputError(
      file.name,
      "it is not a picture that this browser can read",
      "choose a JPEG, PNG or WebP file",
    );
  } finally {
    URL.revokeObjectURL(image.src);
  }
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
