// Brings bytes to the GPU through mapped buffers that are used again. `writeBuffer` copies them once more, and for
// megabytes it also makes and frees a buffer each time.
import { hurried } from "./waiting.js";

/** @typedef {{ target: GPUBuffer, offset: number, data: ArrayBufferView<ArrayBuffer> }} Part */

const STAGED_BYTES = { least: 32 << 10, most: 64 << 20 };

export class Uploads {
  /** @type {Set<GPUBuffer>} */
  all = new Set();
  /** @type {GPUBuffer[]} Those that are mapped. */
  #idle = [];
  /** @type {GPUBuffer[]} Those that commands not yet submitted copy from. */
  #filled = [];
  /** @type {Set<Promise<unknown>>} */
  #mapping = new Set();
  #device;
  #most;

  /** @param {GPUDevice} device @param {number} most How many buffers to keep. */
  constructor(device, most) {
    this.#device = device;
    this.#most = most;
  }

  /**
   * Take the parts' bytes at once. They reach their targets with the encoder's commands, or before them.
   * @param {() => GPUCommandEncoder} encoder @param {Part[]} parts @param {boolean} willRecur
   */
  write(encoder, parts, willRecur) {
    const size = parts.reduce((sum, { data }) => sum + data.byteLength, 0);
    const staging = willRecur && size >= STAGED_BYTES.least && size <= STAGED_BYTES.most && this.#take(size);
    if (!staging) {
      for (const { target, offset, data } of parts) this.#device.queue.writeBuffer(target, offset, data);
      return;
    }
    this.#filled.push(staging);
    const memory = new Uint8Array(staging.getMappedRange());
    let from = 0;
    for (const { target, offset, data } of parts) {
      memory.set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength), from);
      encoder().copyBufferToBuffer(staging, from, target, offset, data.byteLength);
      from += data.byteLength;
    }
    staging.unmap();
  }

  /** Call this once the commands are submitted. */
  recycle() {
    for (const buffer of this.#filled.splice(0)) {
      /** @type {Promise<unknown>} */
      const mapping = Promise.resolve(buffer.mapAsync(GPUMapMode.WRITE))
        .then(
          () => this.all.has(buffer) && this.#idle.push(buffer),
          () => this.#destroy(buffer),
        )
        .finally(() => this.#mapping.delete(mapping));
      this.#mapping.add(mapping);
    }
  }

  /** Resolves once a buffer may have come free, or is absent if there is room now. */
  get busy() {
    const isFull = !this.#idle.length && this.all.size >= this.#most && this.#mapping.size;
    return isFull ? hurried(this.#device, Promise.race(this.#mapping)) : undefined;
  }

  clear() {
    this.#idle = [];
    this.#filled = [];
    for (const buffer of this.all) this.#destroy(buffer);
  }

  /** A browser copies all of a buffer when it is unmapped, so one that is much too large will not do. @param {number} size */
  #take(size) {
    const index = this.#idle.findIndex((buffer) => buffer.size >= size && buffer.size <= 1.5 * size);
    if (index >= 0) return this.#idle.splice(index, 1)[0];
    if (this.all.size >= this.#most) this.#destroy(this.#idle.shift());
    if (this.all.size >= this.#most) return;
    const usage = GPUBufferUsage.MAP_WRITE | GPUBufferUsage.COPY_SRC;
    const buffer = this.#device.createBuffer({ size, usage, mappedAtCreation: true });
    this.all.add(buffer);
    return buffer;
  }

  /** @param {GPUBuffer | undefined} buffer */
  #destroy(buffer) {
    if (buffer && this.all.delete(buffer)) buffer.destroy();
  }
}
