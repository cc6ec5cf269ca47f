// The one owner of a model's GPU buffers.
import { entry } from "./bundle.js";
import { stagingBuffer, storageBuffer } from "./device.js";
import { DeviceError } from "./errors.js";
/** @import { CommandList, Description } from "./formats.js" */

const MOST_SPARE_BYTES = 16 << 20;
const IDLE_STAGING_BUFFERS = 2;

export class Buffers {
  /** Changes whenever a buffer is made or freed. */
  version = 0;
  /** @type {number[]} The version at which each buffer was made. */
  ids = [];
  /** The version at which the uniform buffer was last freed. */
  sweptAt = 0;
  /** @type {GPUBuffer[]} */
  #slots = [];
  /** @type {Set<GPUBuffer>} */
  #staging = new Set();
  /** @type {GPUBuffer[]} */
  #idle = [];
  /** @type {GPUBuffer | undefined} */
  #uniforms;
  #device;
  #description;

  /** @param {GPUDevice} device @param {Description} description */
  constructor(device, description) {
    this.#device = device;
    this.#description = description;
  }

  get uniforms() {
    const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    return (this.#uniforms ??= this.#device.createBuffer({ size: this.#description.uniformBytes || 4, usage }));
  }

  /** @param {number} index */
  get(index) {
    return entry(this.#slots, index);
  }

  /** @param {number} index */
  has(index) {
    return index in this.#slots;
  }

  /** @param {number} index @param {number} size */
  create(index, size, spare = 0) {
    const { maxBufferSize, maxStorageBufferBindingSize } = this.#device.limits;
    const limit = Math.min(maxBufferSize, maxStorageBufferBindingSize);
    if (size > limit) {
      const reason = `a tensor needs ${size} bytes, and the device's limit (maxStorageBufferBindingSize) is ${limit}`;
      throw new DeviceError("GPU", reason, "use smaller inputs, or a device with larger limits");
    }
    const buffer = storageBuffer(this.#device, Math.min(size + spare, limit - (limit % 16)));
    this.ids[index] = ++this.version;
    return (this.#slots[index] = buffer);
  }

  /** Replace the buffers that are too small for a list. One that has grown is likely to grow again. @param {CommandList} list */
  reserve({ sizes, resumed }) {
    for (let index = 0; index < sizes.length; index++) {
      const [size, old] = [sizes[index], this.#slots[index]];
      if (size <= (old?.size ?? 0)) continue;
      const isState = entry(this.#description.buffers, index).kind === "state";
      const buffer = this.create(index, size, isState ? size : old ? Math.min(size / 2, MOST_SPARE_BYTES) : 0);
      if (old && (resumed || isState)) {
        const encoder = this.#device.createCommandEncoder();
        encoder.copyBufferToBuffer(old, 0, buffer, 0, old.size);
        this.#device.queue.submit([encoder.finish()]);
      }
      old?.destroy();
    }
  }

  /** Free all but the model's buffers that `keep` accepts, and the staging buffers in use. @param {(index: number) => boolean} keep */
  keepOnly(keep) {
    this.sweptAt = ++this.version;
    this.#uniforms?.destroy();
    this.#uniforms = undefined;
    this.#slots.forEach((buffer, index) => {
      if (keep(index)) return;
      buffer.destroy();
      delete this.#slots[index];
    });
    for (const buffer of this.#idle.splice(0)) this.giveBack(buffer, false);
  }

  /** A staging buffer. @param {number} size */
  borrow(size) {
    const index = this.#idle.findIndex((buffer) => buffer.size >= size);
    const buffer = index < 0 ? stagingBuffer(this.#device, size) : this.#idle.splice(index, 1)[0];
    this.#staging.add(buffer);
    return buffer;
  }

  /** @param {GPUBuffer} buffer @param {boolean} reusable */
  giveBack(buffer, reusable) {
    if (reusable) {
      buffer.unmap();
      this.#idle.push(buffer);
      this.#idle.sort((a, b) => a.size - b.size);
      if (this.#idle.length > IDLE_STAGING_BUFFERS) this.giveBack(this.#idle.splice(0, 1)[0], false);
    } else if (this.#staging.delete(buffer)) {
      buffer.destroy();
    }
  }

  dispose() {
    this.keepOnly(() => false);
    for (const buffer of this.#staging) this.giveBack(buffer, false);
  }
}
