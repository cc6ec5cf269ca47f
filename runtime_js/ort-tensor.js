// onnxruntime-web's Tensor: numbers on the host or in a GPUBuffer, in ONNX's own layouts.
import { InputError } from "./errors.js";
import { toHalfBits } from "./halves.js";
import { ARRAYS, checkShape } from "./tensors.js";
/** @import { Signature, Tensor as Result, TensorSpec } from "./types.js" */

/** @type {Record<string, any>} With no Float16Array, float16 is held as its bits. */
const HOLDERS = { ...ARRAYS, float16: globalThis.Float16Array ?? Uint16Array };
export const GPU_TYPES = ["float32", "float16", "int32", "int64", "uint32", "uint8", "bool"];
const CHANNELS = "RGBA";

/** @param {string} what @param {string} remedy */
export const unsupported = (what, remedy) => new InputError(what, "a bundle does not support it", remedy);

export class Tensor {
  // Private in onnxruntime-web, but programs read them: they are what a console shows, and all that postMessage keeps.
  dataLocation = "cpu";
  /** @type {any} */
  cpuData;
  /** @type {GPUBuffer | undefined} */
  #buffer;
  /** @type {(() => Promise<any>) | undefined} */
  #download;
  /** @type {(() => void) | undefined} */
  #free;

  /** `(type, data, dims)` or `(data, dims)`. @param {any[]} given */
  constructor(...given) {
    const [type, data, dims = [data?.length]] = typeof given[0] === "string" ? given : [typeOf(given[0]), ...given];
    if (!Object.hasOwn(HOLDERS, type)) throw unsupported(`a tensor of ${type}`, "use numbers of 8 bits or more");
    /** @type {import("./types.js").DType} */
    this.type = type;
    /** @type {number[]} */
    this.dims = dims;
    this.size = checkShape("Tensor", dims);
    if (data instanceof OnGpu) {
      this.dataLocation = "gpu-buffer";
      [this.#buffer, this.#download, this.#free] = data.parts;
      return;
    }
    this.cpuData = held(type, data);
    if (data.length !== this.size)
      throw new InputError("Tensor", `it has ${data.length} elements, and its dims have ${this.size}`);
  }

  /** @param {GPUBuffer} buffer @param {any} options */
  static fromGpuBuffer(buffer, { dataType = "float32", dims, download, dispose }) {
    if (!GPU_TYPES.includes(dataType)) throw unsupported(`a GPU buffer of ${dataType}`, `use ${GPU_TYPES.join(", ")}`);
    return new Tensor(dataType, new OnGpu(buffer, download, dispose), dims);
  }

  /** @param {string} type @param {unknown} data @param {number[]} [dims] */
  static fromPinnedBuffer(type, data, dims) {
    return Object.assign(new Tensor(type, data, dims), { dataLocation: "cpu-pinned" });
  }

  static fromTexture() {
    throw unsupported("a WebGL texture", "use fromGpuBuffer, or imageToTensor of image.js");
  }

  static fromMLTensor() {
    throw unsupported("a WebNN tensor", "use fromGpuBuffer");
  }

  /** As in onnxruntime-web, an element keeps its alpha, and a new size crops or pads. @param {any} image @param {any} [options] */
  static async fromImage(image, options = {}) {
    const isElement = image?.tagName === "IMG";
    const { tensorFormat = isElement ? "RGBA" : "RGB", tensorLayout = "NCHW", dataType = "float32", norm } = options;
    if (tensorLayout !== "NCHW" || dataType !== "float32")
      throw unsupported(`fromImage to ${tensorLayout} ${dataType}`, "use imageToTensor of image.js");
    const { resizedWidth, resizedHeight } = isElement || image.data ? options : /** @type {any} */ ({});
    if (typeof image === "string") image = await createImageBitmap(await (await fetch(image)).blob());
    if (!image.data) {
      const context = /** @type {any} */ (new OffscreenCanvas(image.width, image.height).getContext("2d"));
      context.drawImage(image, 0, 0);
      image = context.getImageData(0, 0, image.width, image.height);
    }
    const [width, height] = resizedWidth && resizedHeight ? [resizedWidth, resizedHeight] : [image.width, image.height];
    const data = new Float32Array(tensorFormat.length * height * width);
    [...tensorFormat].forEach((letter, plane) => {
      const { channel, bias, mean } = scaleOf(letter, norm);
      for (let y = 0; y < height; y++)
        for (let x = 0; x < width; x++) {
          const level = (x < image.width && image.data[4 * (y * image.width + x) + channel]) || 0;
          data[(plane * height + y) * width + x] = (level + bias) / mean;
        }
    });
    return new Tensor(data, [1, tensorFormat.length, height, width]);
  }

  /** @param {any} [options] */
  toImageData({ format = "RGB", tensorLayout = "NCHW", norm } = {}) {
    const { data, dims } = this;
    const isPlanar = tensorLayout === "NCHW";
    const [planes, height, width] = isPlanar ? dims.slice(1) : [dims[3], dims[1], dims[2]];
    if (dims.length !== 4 || planes < format.length)
      throw new InputError("toImageData", `[${dims}] is not the shape of an ${format} picture in ${tensorLayout}`);
    const pixels = new Uint8ClampedArray(4 * height * width).fill(255);
    [...format].forEach((letter, plane) => {
      const { channel, bias, mean } = scaleOf(letter, norm);
      for (let i = 0; i < height * width; i++)
        pixels[4 * i + channel] = (data[isPlanar ? plane * height * width + i : i * planes + plane] - bias) * mean;
    });
    return new ImageData(pixels, width, height);
  }

  /** @param {any} [options] */
  toDataURL(options) {
    const image = this.toImageData(options);
    const canvas = Object.assign(document.createElement("canvas"), { width: image.width, height: image.height });
    canvas.getContext("2d")?.putImageData(image, 0, 0);
    return canvas.toDataURL();
  }

  get location() {
    return this.dataLocation;
  }

  get data() {
    return this.cpuData ?? this.#refuse("data", "await getData()");
  }

  /** @returns {GPUBuffer} */
  get gpuBuffer() {
    return this.#buffer ?? this.#refuse("gpuBuffer", 'create the session with preferredOutputLocation: "gpu-buffer"');
  }

  get texture() {
    return this.#refuse("texture", "use data or gpuBuffer");
  }

  get mlTensor() {
    return this.#refuse("mlTensor", "use data or gpuBuffer");
  }

  async getData(releaseData = false) {
    if (this.cpuData) return this.cpuData;
    const data = await (this.#download ?? this.#refuse("getData()", "give fromGpuBuffer the option download"))();
    if (this.location === "none") return data;
    if (releaseData) this.dispose();
    this.dataLocation = "cpu";
    return (this.cpuData = data);
  }

  /** @param {number[]} dims */
  reshape(dims) {
    if (this.location !== "gpu-buffer") return new Tensor(this.type, this.data, dims);
    if (this.#download || this.#free) throw new InputError("reshape()", "the tensor owns its GPU buffer");
    return Tensor.fromGpuBuffer(this.gpuBuffer, { dataType: this.type, dims });
  }

  dispose() {
    this.#free?.();
    this.cpuData = this.#buffer = this.#download = this.#free = undefined;
    this.dataLocation = "none";
  }

  /** @param {string} member @param {string} remedy @returns {never} */
  #refuse(member, remedy) {
    if (this.location === "none") throw new InputError(member, "the tensor has been disposed of");
    throw new InputError(member, `the tensor's location is ${this.location}`, remedy);
  }
}

class OnGpu {
  /** @param {[GPUBuffer, (() => Promise<any>)?, (() => void)?]} parts */
  constructor(...parts) {
    this.parts = parts;
  }
}

/** A model's output as a Tensor. @param {Result} result */
export function fromResult({ data, shape, dtype }) {
  const needsBits = dtype === "float16" && HOLDERS.float16 === Uint16Array;
  return new Tensor(dtype, needsBits ? Uint16Array.from(/** @type {Float32Array} */ (data), toHalfBits) : data, shape);
}

/** A Tensor on the host as a model's input. @param {Tensor} tensor @param {TensorSpec} [spec] */
export const toInput = ({ data, dims, type }, spec) => ({ data, shape: shapeFor(dims, spec), dtype: type });

/** onnxruntime takes `[1]` for a scalar, and that is what a Tensor with no dims has. @param {number[]} dims @param {TensorSpec} [spec] */
export const shapeFor = (dims, spec) => (spec?.shape.length === 0 && dims.every((size) => size === 1) ? [] : dims);

/** @param {any} data */
function typeOf(data) {
  if (Array.isArray(data)) return typeof data[0] === "boolean" ? "bool" : `untyped ${typeof data[0]}s`;
  return `${data?.[Symbol.toStringTag]}`.replace(/Big|Clamped|Array/g, "").toLowerCase();
}

/** @param {string} type @param {any} data */
function held(type, data) {
  const Holder = HOLDERS[type];
  if (data instanceof Holder) return data;
  if (type === "float16" && data instanceof Uint16Array) return new Holder(data.buffer, data.byteOffset, data.length);
  const takesNumbers = type !== "float16" || Holder !== Uint16Array;
  if ((Array.isArray(data) && takesNumbers) || (type === "uint8" && data instanceof Uint8ClampedArray))
    return type.endsWith("int64") ? Holder.from(data, BigInt) : Holder.from(data);
  throw new InputError("Tensor", `the data of ${type} must be a ${Holder.name}`);
}

/** @param {string} letter @param {{ bias?: number | number[], mean?: number | number[] }} [norm] */
function scaleOf(letter, { bias = 0, mean = 255 } = {}) {
  const channel = CHANNELS.indexOf(letter);
  return {
    channel,
    bias: typeof bias === "number" ? bias : (bias[channel] ?? 0),
    mean: typeof mean === "number" ? mean : (mean[channel] ?? 255),
  };
}

/** The inputs that a caller must give. @param {Signature} signature */
export const requiredInputs = ({ inputs }) => inputs.filter((spec) => !spec.isSeed && !spec.default);

/** Axes go by the model's own names, with no `#2`. @param {TensorSpec} spec @param {Record<string, number>} [sizes] */
export function metadataOf({ name, dtype, shape }, sizes = {}) {
  const axes = shape.map((axis) => (typeof axis === "string" ? axis.replace(/#\d+$/, "") : axis));
  return { name, isTensor: true, type: dtype, shape: axes.map((axis) => sizes[axis] ?? axis) };
}
