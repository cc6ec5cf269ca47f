// Tensors as callers see them, and the 32-bit words that the GPU holds.
import { checkAlive, release, retain, storageBuffer } from "./device.js";
import { InputError, find } from "./errors.js";
import { fromHalfBits, roundToHalf } from "./halves.js";
import { readBuffer } from "./readback.js";
import { hurried } from "./waiting.js";
/** @import { DType, RunOptions, Tensor, TensorSpec } from "./types.js" */
/** @import { Argument, Call, FunctionEntry, Numbers } from "./formats.js" */

export const ARRAYS = {
  float16: globalThis.Float16Array ?? Float32Array,
  float32: Float32Array,
  float64: Float64Array,
  bool: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

export class GpuTensor {
  /** @type {{ outcome: Promise<unknown>, isTaken?: boolean } | undefined} Its run, if that returned before the GPU had finished. */
  origin;
  /** @type {Set<GPUBuffer> | undefined} What its model's budget counts. */
  countedIn;
  #disposed = false;

  /** Takes over `buffer`. @param {GPUDevice} device @param {GPUBuffer} buffer @param {number[]} shape @param {DType} dtype */
  constructor(device, buffer, shape, dtype, wide = false) {
    retain(device);
    this.device = device;
    this.buffer = buffer;
    this.shape = shape;
    this.dtype = dtype;
    this.wide = wide;
  }

  /** @param {GPUDevice} device @param {string} where */
  bufferOn(device, where) {
    if (this.#disposed) throw new InputError(where, "the tensor has been disposed of");
    if (device === this.device) return this.buffer;
    throw new InputError(where, "the tensor is on another device", "pass the same device to each load()");
  }

  /** Whoever takes it must pass on its error. */
  takeOutcome() {
    if (this.origin) this.origin.isTaken = true;
    return this.origin?.outcome;
  }

  async ready() {
    if (this.origin) await hurried(this.device, /** @type {Promise<unknown>} */ (this.takeOutcome()));
    checkAlive(this.device); // waiting for a lost device succeeds
  }

  async read() {
    const { device, dtype, shape } = this;
    const source = this.bufferOn(device, "read()");
    retain(device);
    try {
      const words = await readBuffer(device, source, (this.wide ? 8 : 4) * elementCount(shape), this.takeOutcome());
      return fromWords(words, [...shape], dtype, this.wide);
    } finally {
      release(device);
    }
  }

  dispose() {
    if (this.#disposed) return;
    this.#disposed = true;
    // Only shaders of the caller's own can have used it, so no call is left to reject.
    if (!this.origin?.isTaken) this.takeOutcome()?.catch(console.error);
    this.countedIn?.delete(this.buffer);
    this.buffer.destroy();
    release(this.device);
  }
}

/** A tensor on the GPU that holds these words. @param {GPUDevice} device @param {ArrayBufferView<ArrayBuffer>} words @param {readonly number[]} shape @param {DType} dtype @param {boolean} [wide] */
export function uploadWords(device, words, shape, dtype, wide) {
  const buffer = storageBuffer(device, words.byteLength);
  device.queue.writeBuffer(buffer, 0, words);
  return new GpuTensor(device, buffer, [...shape], dtype, wide);
}

/** @param {readonly number[]} shape */
export const elementCount = (shape) => shape.reduce((count, size) => count * size, 1);

/** @param {DType} dtype */
export const isFloat = (dtype) => dtype.startsWith("float");

/** @param {DType} dtype */
const wordsOf = (dtype) => (isFloat(dtype) ? Float32Array : /^uint(32|64)/.test(dtype) ? Uint32Array : Int32Array);

/** The number of elements. @param {string} where @param {readonly number[]} shape */
export function checkShape(where, shape) {
  if (Array.isArray(shape) && shape.every((size) => Number.isSafeInteger(size) && size >= 0))
    return elementCount(shape);
  throw new InputError(where, "its shape is not an array of whole numbers");
}

/** @param {FunctionEntry} signature @param {Record<string, unknown>} inputs @param {number} [seed] */
export function checkInputs({ inputs: specs, states }, inputs, seed) {
  const given = new Map(Object.entries(inputs ?? {}));
  giveSeed(specs, given, seed);
  for (const name of given.keys()) {
    if (states.includes(name)) {
      throw new InputError(
        `input '${name}'`,
        "it is a cache that stays on the GPU",
        "leave it out; reset() empties it",
      );
    }
    find("input", specs, name);
  }
  return specs.map((spec) => checkInput(spec, given.get(spec.name)));
}

/** The names to return, in order, and what becomes of each output. @param {FunctionEntry} signature @param {RunOptions} options */
export function chooseOutputs({ outputs: specs }, { outputs: asked, keepOnGpu }) {
  const wanted = asked ? [asked].flat() : specs.map(({ name }) => name);
  const kept = keepOnGpu === true ? wanted : [keepOnGpu || []].flat();
  const names = [...wanted, ...kept];
  for (const name of names) find("output", specs, name);
  const outputs = specs.map(({ name, dtype, wide }) =>
    names.includes(name) ? { name, dtype, wide, keep: kept.includes(name) } : undefined,
  );
  return { names, outputs, staysOnGpu: kept.length > 0 && wanted.every((name) => kept.includes(name)) };
}

/** The upload comes later, when the caller may have reused the arrays. @param {Call} call */
export function keepInputs(call) {
  if (call.mayRestart) return;
  call.mayRestart = true;
  for (const input of call.inputs) {
    const { data } = input;
    // A Buffer's own `slice` copies nothing.
    input.data = ArrayBuffer.isView(data) ? Uint8Array.prototype.slice.call(data) : data?.slice();
  }
}

/** @param {TensorSpec} spec @param {any} value @returns {Argument} */
export function checkInput({ name, dtype, shape: axes, wide = false, default: usual }, value = usual) {
  const where = `input '${name}'`;
  /** @param {string} reason */
  const refusal = (reason) =>
    new InputError(where, reason, `give { data, shape } with ${dtype} data and the shape [${axes.join(", ")}]`);
  if (!value?.shape) throw refusal(value === undefined ? "it is missing" : "it has no shape");
  const count = checkShape(where, value.shape);
  const shape = [...value.shape];
  if (shape.length !== axes.length) throw refusal(`it has ${shape.length} axes, and the model needs ${axes.length}`);
  if ((value.dtype ?? dtype) !== dtype) throw refusal(`it is ${value.dtype}, and the model needs ${dtype}`);
  // By its method, since two bundles bring two copies of the class.
  if (value.bufferOn) return { where, dtype, shape, wide, gpu: value };

  let { data } = value;
  const kind = Array.isArray(data) ? "" : (data?.[Symbol.toStringTag] ?? typeof data);
  if (dtype === "float16" && kind === "Uint16Array") data = Float32Array.from(data, fromHalfBits);
  else if (kind && !(isFloat(dtype) ? /^Float/ : /int\d/i).test(kind)) throw refusal(`its data is a ${kind}`);
  if (data.length !== count) throw refusal(`it has ${data.length} elements, and its shape has ${count}`);
  if (!kind || (!isFloat(dtype) && (dtype === "bool" || !(data instanceof ARRAYS[dtype])))) {
    const bits = dtype === "bool" ? 1 : ARRAYS[dtype].BYTES_PER_ELEMENT * 8;
    const low = dtype[0] === "i" ? -(2 ** (bits - 1)) : 0;
    for (const item of data) {
      const isNumber = ["number", "bigint", "boolean"].includes(typeof item);
      const fits =
        isFloat(dtype) || (isNumber && Number.isInteger(Number(item)) && item >= low && item < low + 2 ** bits);
      if (!isNumber || !fits) throw refusal(`its value ${String(item)} is not ${dtype}`);
    }
  }
  return { where, dtype, shape, wide, data };
}

/** Adds the seed, if the function takes one that is not given. @param {TensorSpec[]} specs @param {Map<string, unknown>} given @param {number} [seed] */
function giveSeed(specs, given, seed) {
  if (seed !== undefined && (typeof seed !== "number" || seed >>> 0 !== seed))
    throw new InputError("seed", `${seed} is not a whole number from 0 to ${2 ** 32 - 1}`);
  const name = specs.find((spec) => spec.isSeed)?.name;
  if (name === undefined) return;
  if (!given.has(name)) given.set(name, { data: Uint32Array.of(seed ?? Math.random() * 2 ** 32), shape: [] });
  else if (seed !== undefined) throw new InputError("seed", "it is given twice", "give it as an input or as an option");
}

/** The elements of an input that steers shapes or branches, as the host program takes them. @param {Argument} input @param {number} count */
export function hostValues(input, count) {
  const { where, dtype, data = [] } = input;
  if (data.length !== count)
    throw new InputError(where, `it has ${data.length} elements, and the model needs ${count}`);
  const numbers = /** @type {number[]} */ (data);
  if (isFloat(dtype)) return dtype === "float64" ? Array.from(numbers, Number) : toWords(data, input);
  const integers = Array.from(numbers, BigInt);
  const large = integers.find((value) => value >= 2 ** 63);
  if (large) throw new InputError(where, `its value ${large} is too large`, "keep it below 2**63");
  return integers;
}

/** @param {Numbers} data @param {Argument} input */
export function toWords(data, { dtype, where, wide }) {
  if (wide) {
    const numbers = /** @type {number[]} */ (data);
    return isFloat(dtype) ? Float64Array.from(numbers, Number) : BigInt64Array.from(numbers, BigInt);
  }
  const Words = wordsOf(dtype);
  if (data instanceof Words && dtype !== "float16") return /** @type {Int32Array<ArrayBuffer>} */ (data);
  const words = new Words(data.length);
  const float = isFloat(dtype);
  for (let i = 0; i < words.length; i++) {
    const value = Number(data[i]);
    words[i] = dtype === "float16" ? roundToHalf(value) : value;
    if (float ? Number.isFinite(value) && !Number.isFinite(words[i]) : words[i] !== value) {
      const bits = dtype === "float16" ? 16 : 32;
      throw new InputError(where, `its value ${data[i]} does not fit ${bits} bits, as it must on the GPU`);
    }
  }
  return words;
}

/** Takes over `bits`. @param {Uint32Array<ArrayBuffer>} bits @param {number[]} shape @param {DType} dtype @returns {Tensor} */
export function fromWords(bits, shape, dtype, wide = false) {
  if (wide) return { data: new ARRAYS[dtype](bits.buffer), shape, dtype };
  const words = new (wordsOf(dtype))(bits.buffer);
  if (words instanceof ARRAYS[dtype] && dtype !== "float16") return { data: words, shape, dtype };
  const data = new ARRAYS[dtype](words.length);
  if (dtype.endsWith("int64")) for (let i = 0; i < words.length; i++) data[i] = BigInt(words[i]);
  else if (dtype === "float16") for (let i = 0; i < words.length; i++) data[i] = roundToHalf(words[i]);
  else /** @type {Int32Array} */ (data).set(words);
  return { data, shape, dtype };
}
