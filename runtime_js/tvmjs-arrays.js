// The arrays of tvmjs.js. Writing to one replaces its content, so queued work still sees what it was called with.
import { withErrorScopes } from "./device.js";
import { InputError } from "./errors.js";
import { ARRAYS, GpuTensor, checkShape, elementCount, toWords, uploadWords } from "./tensors.js";
import { isGpu, unsupported } from "./tvmjs-context.js";
/** @import { DType, Tensor } from "./types.js" */
/** @import { Context, DLDevice } from "./tvmjs-context.js" */

// Less than this stays on the host, where it can steer a function's shapes with no wait for the GPU.
const LEAST_UPLOAD_BYTES = 4096;
const SYNC_FIRST = "await tvm.webgpu().sync() first";

/** Elements that never change, and may be yet to come. They are freed when their last user lets go. */
export class Content {
  /** @type {Tensor | GpuTensor | undefined} */
  value;
  /** @type {unknown} */
  failure;
  #users = 0;
  #freed = false;
  #context;

  /** @param {Context} context @param {Tensor | GpuTensor | Promise<Tensor | GpuTensor>} source */
  constructor(context, source) {
    this.#context = context;
    this.ready = source instanceof Promise ? source.then((value) => this.#take(value)) : this.#take(source);
    Promise.resolve(this.ready).catch((error) => (this.failure = error));
  }

  hold() {
    this.#users++;
    return this;
  }

  drop() {
    if (!--this.#users) this.free();
  }

  free() {
    this.#freed = true;
    this.#context.contents.delete(this);
    if (this.value instanceof GpuTensor) this.value.dispose();
  }

  /** @param {Tensor | GpuTensor} value */
  #take(value) {
    this.value = value;
    if (value instanceof GpuTensor) this.#context.contents.add(this);
    if (this.#freed) this.free();
    return value;
  }
}

/** @param {Context} context @param {Tensor} tensor */
export function upload(context, { data, shape, dtype }) {
  const { device } = context;
  const words = toWords(data, { where: "copyFrom()", dtype, shape });
  const { result, errors } = withErrorScopes(device, "copyFrom()", () => uploadWords(device, words, shape, dtype));
  context.track(errors);
  return result;
}

/** @typedef {{ content?: Content, users: number }} Cell What an array shares with its views. With no content, it is zeros. */

export class NDArray {
  #context;
  #shape;
  /** @type {Cell | undefined} */
  #cell;

  /**
   * @param {Context} context @param {number[] | undefined} shape Absent if only the content will tell.
   * @param {DType} dtype @param {DLDevice} device @param {Cell} cell
   */
  constructor(context, shape, dtype, device, cell = { users: 0 }) {
    if (shape) checkShape("tvmjs", shape);
    if (!Object.hasOwn(ARRAYS, dtype)) unsupported(`the type ${dtype}`, `use ${Object.keys(ARRAYS).join(", ")}`);
    this.#context = context;
    this.#shape = shape && [...shape];
    this.dtype = dtype;
    this.device = device;
    this.#cell = cell;
    cell.users++;
  }

  /** Its content, and its shape if that is known by now. @param {NDArray} array */
  static contentOf(array) {
    const cell = array.#open();
    if (!cell.content) array.#fill(new ARRAYS[array.dtype](elementCount(array.shape)));
    const content = /** @type {Content} */ (cell.content);
    return { content, shape: array.#shape ?? content.value?.shape };
  }

  /** Another handle on the same elements. @param {NDArray} array */
  static share(array, shape = array.#shape) {
    return new NDArray(array.#context, shape, array.dtype, array.device, array.#open());
  }

  get shape() {
    if (this.#shape) return this.#shape;
    const { value, failure } = this.#open().content ?? {};
    if (!value) throw failure ?? new InputError("shape", "it depends on values that the GPU computes", SYNC_FIRST);
    return (this.#shape = [...value.shape]);
  }

  get ndim() {
    return this.shape.length;
  }

  /** @param {NDArray | ArrayLike<number | bigint | boolean>} source */
  copyFrom(source) {
    if (source instanceof NDArray) return this.#copyArray(source);
    this.#requireCount(source?.length);
    /** @type {any} */
    const Elements = ARRAYS[this.dtype];
    const convert = this.dtype === "bool" ? Boolean : this.dtype.endsWith("int64") ? BigInt : undefined;
    return this.#fill(convert ? Elements.from(source, convert) : new Elements(source));
  }

  /** @param {Uint8Array} bytes */
  copyFromRawBytes(bytes) {
    const Elements = this.#rawType();
    const wanted = Elements.BYTES_PER_ELEMENT * elementCount(this.shape);
    if (bytes.length !== wanted)
      throw new InputError("copyFromRawBytes()", `it has ${bytes.length} bytes, and the array has ${wanted}`);
    return this.copyFrom(new Elements(new Uint8Array(bytes).buffer));
  }

  toArray() {
    if (isGpu(this.device)) {
      const remedy = `copy it with tvm.empty(shape, dtype, tvm.cpu()).copyFrom(array), and ${SYNC_FIRST}`;
      throw new InputError("toArray()", "the array is on the GPU", remedy);
    }
    const { value, failure } = NDArray.contentOf(this).content;
    if (!value) throw failure ?? new InputError("toArray()", "its copy from the GPU has not arrived", SYNC_FIRST);
    return /** @type {Tensor} */ (value).data.slice();
  }

  toRawBytes() {
    this.#rawType();
    return new Uint8Array(this.toArray().buffer);
  }

  /** @param {number[]} shape */
  view(shape, dtype = this.dtype) {
    if (dtype !== this.dtype || checkShape("view()", shape) !== elementCount(this.shape))
      unsupported("a view of another type or number of elements", "slice or cast it in the model");
    return this.#context.attach(() => NDArray.share(this, shape));
  }

  // TVM's importers differ on whether one result is a tuple, and a bundle does not record it. So it passes for both.
  size() {
    return 1;
  }

  /** @param {number} index */
  get(index) {
    return this.#context.attach(() => NDArray.share(itemOf([this], index)));
  }

  dispose() {
    if (this.#cell && !--this.#cell.users) this.#cell.content?.drop();
    this.#cell = undefined;
  }

  /** @param {NDArray} source */
  #copyArray(source) {
    if (source.dtype !== this.dtype)
      throw new InputError("copyFrom()", `the source is ${source.dtype}, and the array is ${this.dtype}`);
    const { content, shape } = NDArray.contentOf(source);
    if (shape || isGpu(this.device)) this.#requireCount(elementCount(source.shape));
    if (isGpu(this.device) || (content.value && "data" in content.value)) return this.#put(content);

    this.#open();
    content.hold();
    const read = async () => {
      const value = await content.ready;
      this.#requireCount(elementCount(value.shape));
      return value instanceof GpuTensor ? value.read() : value;
    };
    const arriving = new Content(
      this.#context,
      read().finally(() => content.drop()),
    );
    this.#context.track(Promise.resolve(arriving.ready));
    return this.#put(arriving);
  }

  /** @param {Tensor["data"]} data */
  #fill(data) {
    this.#open();
    const tensor = { data, shape: [...this.shape], dtype: this.dtype };
    // Only the function that takes 64-bit elements knows whether it wants one word of each, or two.
    const goesUp = isGpu(this.device) && data.byteLength >= LEAST_UPLOAD_BYTES && data.BYTES_PER_ELEMENT < 8;
    return this.#put(new Content(this.#context, goesUp ? upload(this.#context, tensor) : tensor));
  }

  /** @param {Content} content */
  #put(content) {
    const cell = this.#open();
    content.hold();
    cell.content?.drop();
    cell.content = content;
    return this;
  }

  /** @param {number} count */
  #requireCount(count) {
    const wanted = elementCount(this.shape);
    if (count !== wanted)
      throw new InputError("copyFrom()", `the source has ${count} elements, and the array has ${wanted}`);
  }

  #rawType() {
    if (this.dtype === "float16" && !globalThis.Float16Array)
      unsupported("the bytes of float16, where there is no Float16Array", "use copyFrom() and toArray()");
    return ARRAYS[this.dtype];
  }

  #open() {
    if (this.#cell) return this.#cell;
    const remedy = "keep it past its scope with detachFromCurrentScope()";
    throw new InputError("tvmjs", "the array has been disposed of", remedy);
  }
}

/** A tuple. It has handles of its own on its arrays. */
export class TVMArray {
  #context;

  /** @param {Context} context @param {unknown[]} items */
  constructor(context, items) {
    this.#context = context;
    this.items = items.map((item) => this.#handleOn(item));
  }

  size() {
    return this.items.length;
  }

  /** @param {number} index */
  get(index) {
    const item = itemOf(this.items, index);
    return isHandle(item) ? this.#context.attach(() => this.#handleOn(item)) : item;
  }

  dispose() {
    for (const item of this.items) if (isHandle(item)) item.dispose();
  }

  /** @param {unknown} item @returns {any} */
  #handleOn(item) {
    if (item instanceof TVMArray) return new TVMArray(this.#context, item.items);
    return item instanceof NDArray ? NDArray.share(item) : item;
  }
}

/** @param {unknown} item */
const isHandle = (item) => item instanceof NDArray || item instanceof TVMArray;

/** @template T @param {T[]} items @param {number} index */
function itemOf(items, index) {
  if (!(index in items)) throw new InputError("get()", `there is no item ${index} in a tuple of ${items.length}`);
  return items[index];
}
