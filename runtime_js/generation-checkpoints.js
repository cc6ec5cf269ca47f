// Copies of the state that each step replaces, so that steps which ran ahead can be taken back.
/** @import { Parts } from "./formats.js" */

// Up to three copies are held. A larger state is not copied, so its steps cannot be queued.
const MOST_BYTES = 64 << 20;

/** @typedef {{ lengths: number[], buffer: GPUBuffer, sizes: number[] }} Checkpoint */

export class Checkpoints {
  /** @type {Checkpoint[]} The earliest first. */
  #taken = [];
  #parts;
  #numbers;

  /** @param {Parts} parts @param {number[]} numbers Of the buffers. */
  constructor(parts, numbers) {
    this.#parts = parts;
    this.#numbers = numbers;
  }

  /** Of one copy. */
  get bytes() {
    return sum(this.#sizes());
  }

  /** A budget has no room set aside for them. */
  get areAffordable() {
    return !this.#parts.memory.isLimited && this.bytes <= MOST_BYTES;
  }

  /** Copy the state, which has `lengths`. Nothing will go back before `delivered` tokens. @param {number[]} lengths @param {number} delivered */
  save(lengths, delivered) {
    const sizes = this.#sizes();
    let buffer = this.#taken[1]?.lengths[0] <= delivered ? this.#taken.shift()?.buffer : undefined;
    if (!buffer || buffer.size < sum(sizes)) {
      buffer?.destroy();
      const usage = GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
      buffer = this.#parts.device.createBuffer({ size: sum(sizes), usage });
    }
    const checkpoint = { lengths, buffer, sizes };
    this.#taken.push(checkpoint);
    this.#copy(checkpoint, false);
  }

  /** Put back the last copy that holds at most so many tokens, and give its lengths. @param {number} tokens */
  restore(tokens) {
    const checkpoint = /** @type {Checkpoint} */ (this.#taken.findLast(({ lengths }) => lengths[0] <= tokens));
    this.#copy(checkpoint, true);
    return checkpoint.lengths;
  }

  dispose() {
    for (const { buffer } of this.#taken.splice(0)) buffer.destroy();
  }

  #sizes() {
    return this.#numbers.map((number) => this.#parts.buffers.slots[number]?.size ?? 0);
  }

  /** @param {Checkpoint} checkpoint @param {boolean} isBack */
  #copy({ buffer, sizes }, isBack) {
    const { device, buffers } = this.#parts;
    const encoder = device.createCommandEncoder();
    let offset = 0;
    sizes.forEach((size, at) => {
      const own = buffers.slots[this.#numbers[at]];
      if (size && isBack) encoder.copyBufferToBuffer(buffer, offset, own, 0, size);
      else if (size) encoder.copyBufferToBuffer(own, 0, buffer, offset, size);
      offset += size;
    });
    device.queue.submit([encoder.finish()]);
  }
}

/** @param {number[]} sizes */
function sum(sizes) {
  return sizes.reduce((total, size) => total + size, 0);
}
