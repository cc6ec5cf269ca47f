// The one owner of a model's GPU buffers.
import { entry } from "./bundle.js";
import { storageBuffer } from "./device.js";
import { DeviceError } from "./errors.js";
import { StagingPool } from "./readback.js";
import { Uploads } from "./uploads.js";
/** @import { CommandList, Description } from "./formats.js" */

const GROWTH_BYTES = 16 << 20;
const UPLOAD_BUFFERS = 3;

export class Buffers {
  /** Changes whenever a buffer is made or freed. */
  version = 0;
  /** @type {number[]} The version at which each buffer was made. */
  ids = [];
  /** The version at which the uniform buffer was last freed. */
  sweptAt = 0;
  staging = new StagingPool();
  /** @type {GPUBuffer[]} */
  slots = [];
  /** @type {GPUBuffer | undefined} */
  #uniforms;
  /** @type {Uint8Array | undefined} What the uniform buffer holds. */
  #written;

  /** @param {GPUDevice} device @param {Description} description */
  constructor(device, description) {
    this.uploads = new Uploads(device, UPLOAD_BUFFERS);
    this.device = device;
    this.description = description;
  }

  get uniforms() {
    const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    return (this.#uniforms ??= this.device.createBuffer({ size: this.description.uniformBytes || 4, usage }));
  }

  /** @param {Uint8Array<ArrayBuffer>} bytes */
  writeUniforms(bytes) {
    if (bytes.length && bytes !== this.#written) this.device.queue.writeBuffer(this.uniforms, 0, bytes);
    this.#written = bytes;
  }

  /** @param {number} index */
  get(index) {
    return entry(this.slots, index);
  }

  /** It gets `roomy` bytes if that is more and the device allows. @param {number} index @param {number} size */
  create(index, size, roomy = 0) {
    const { maxBufferSize, maxStorageBufferBindingSize } = this.device.limits;
    const limit = Math.min(maxBufferSize, maxStorageBufferBindingSize);
    if (size > limit) {
      const reason = `a tensor needs ${size} bytes, and the device's limit (maxStorageBufferBindingSize) is ${limit}`;
      throw new DeviceError("GPU", reason, "use smaller inputs, or a device with larger limits");
    }
    const buffer = storageBuffer(this.device, Math.max(size, Math.min(roomy, limit - (limit % 16))));
    this.ids[index] = ++this.version;
    return (this.slots[index] = buffer);
  }

  /** Replace the buffers that are too small for a list. docs/formats.md has the rule. @param {CommandList} list */
  reserve({ sizes, resumed }) {
    for (let index = 0; index < sizes.length; index++) {
      const [size, old] = [sizes[index], this.slots[index]];
      if (size <= (old?.size ?? 0)) continue;
      const { kind } = entry(this.description.buffers, index);
      const buffer = this.create(index, size, old && old.size + Math.min(old.size, GROWTH_BYTES));
      if (old && (resumed || kind === "state")) {
        const encoder = this.device.createCommandEncoder();
        encoder.copyBufferToBuffer(old, 0, buffer, 0, old.size);
        this.device.queue.submit([encoder.finish()]);
      }
      old?.destroy();
    }
  }

  /** Free all but the model's buffers that `keep` accepts, and the staging buffers in use. @param {(index: number) => boolean} keep */
  keepOnly(keep) {
    this.sweptAt = ++this.version;
    this.#uniforms?.destroy();
    this.#uniforms = this.#written = undefined;
    this.slots.forEach((buffer, index) => {
      if (keep(index)) return;
      buffer.destroy();
      delete this.slots[index];
    });
    this.staging.freeIdle();
    this.uploads.clear();
  }

  /** The bytes that each kind of buffer holds. */
  sizes() {
    const totals = { weight: 0, derived: 0, activation: 0, state: 0 };
    this.slots.forEach(({ size }, index) => (totals[this.description.buffers[index].kind] += size));
    return totals;
  }

  dispose() {
    this.keepOnly(() => false);
    this.staging.dispose();
  }
}
