// Brings ranges of GPU buffers to the host, through staging buffers of a bounded size.
import { checkAlive, stagingBuffer, withErrorScopes } from "./device.js";
import { DeviceError, messageOf } from "./errors.js";
import { hurried } from "./waiting.js";
/** @import { Range } from "./formats.js" */

// The browser copies one page out of the GPU's memory while we copy the one before it. Each costs a round trip.
const PAGES_A_READ = 3;
const PAGE_BYTES = { least: 1 << 20, most: 16 << 20 };
const IDLE_SETS = 2;
const WORDS_A_MEMORY_PAGE = 1024;

/** @param {Range} pieces */
const bytesOf = (pieces) => pieces.reduce((sum, { bytes }) => sum + bytes, 0);

/** Keeps the staging buffers of the last runs for the next ones. */
export class StagingPool {
  /** @type {Set<GPUBuffer[]>} */
  all = new Set();
  /** @type {GPUBuffer[][]} */
  #idle = [];

  /** @param {GPUDevice} device @param {number[]} sizes */
  borrow(device, sizes) {
    const index = this.#idle.findIndex((set) => sizes.every((size, i) => set[i]?.size >= size));
    const set = index < 0 ? sizes.map((size) => stagingBuffer(device, size)) : this.#idle.splice(index, 1)[0];
    this.all.add(set);
    return set;
  }

  /** @param {GPUBuffer[]} set */
  giveBack(set) {
    if (!this.all.has(set)) return;
    this.#idle.push(set);
    this.#idle.sort((a, b) => a.length - b.length || (a.at(-1)?.size ?? 0) - (b.at(-1)?.size ?? 0));
    if (this.#idle.length > IDLE_SETS) this.destroy(this.#idle.splice(0, 1)[0]);
  }

  /** @param {GPUBuffer[]} set */
  destroy(set) {
    if (this.all.delete(set)) for (const buffer of set) buffer.destroy();
  }

  freeIdle() {
    for (const set of this.#idle.splice(0)) this.destroy(set);
  }

  dispose() {
    for (const set of this.all) this.destroy(set);
  }
}

export class Readback {
  /** @type {{ size: number, parts: { range: number, piece: Range[0], from: number, to: number, bytes: number }[] }[]} */
  #pages = [];
  #device;
  #ranges;
  #pool;
  #staging;

  /** Encodes the copies. @param {GPUDevice} device @param {GPUCommandEncoder} encoder @param {Range[]} ranges @param {StagingPool} [pool] */
  constructor(device, encoder, ranges, pool) {
    const pages = this.#pages;
    const share = bytesOf(ranges.flat()) / PAGES_A_READ;
    const full = Math.min(Math.ceil(share / PAGE_BYTES.least) * PAGE_BYTES.least, PAGE_BYTES.most);
    ranges.forEach((pieces, range) => {
      for (const piece of pieces)
        for (let from = 0; from < piece.bytes;) {
          if ((pages.at(-1)?.size ?? full) === full) pages.push({ size: 0, parts: [] });
          const page = pages[pages.length - 1];
          const bytes = Math.min(piece.bytes - from, full - page.size);
          page.parts.push({ range, piece, from, to: page.size, bytes });
          page.size += bytes;
          from += bytes;
        }
    });
    const sizes = pages.map(({ size }) => size);
    this.#device = device;
    this.#ranges = ranges;
    this.#pool = pool;
    this.#staging = pool?.borrow(device, sizes) ?? sizes.map((size) => stagingBuffer(device, size));
    pages.forEach(({ parts }, page) => {
      for (const { piece, from, to, bytes } of parts) {
        encoder.copyBufferToBuffer(piece.buffer, piece.offset + from, this.#staging[page], to, bytes);
      }
    });
  }

  /**
   * The words of each range, once the copies have been submitted. A rejection of `errors` goes before any other.
   * @param {Promise<unknown>} errors @param {(work: Promise<unknown>) => Promise<unknown>} [wait] For the GPU's work.
   */
  async read(errors, wait = (work) => hurried(this.#device, work)) {
    const [device, pages, staging] = [this.#device, this.#pages, this.#staging];
    /** @type {Promise<unknown>[]} */
    const mappings = [];
    /** Each resolves once the browser has had the chance to send its request. */
    const mapNext = async () => {
      const page = mappings.length;
      mappings.push(Promise.resolve(staging[page].mapAsync(GPUMapMode.READ, 0, pages[page].size)));
      mappings[page].catch(() => {}); // another error may come first
    };
    try {
      if (pages.length) await mapNext();
      const finished = wait(Promise.all([mappings[0] ?? device.queue.onSubmittedWorkDone(), errors]));
      finished.catch(() => {});
      // New memory is slow at its first touch, so that happens while the GPU works.
      const results = this.#ranges.map((pieces) => new Uint32Array(bytesOf(pieces) / 4));
      for (const words of results) for (let i = 0; i < words.length; i += WORDS_A_MEMORY_PAGE) words[i] = 1;
      await finished;
      for (const [page, { size, parts }] of pages.entries()) {
        if (page) await hurried(device, mappings[page]);
        if (pages[page + 1]) await mapNext();
        const memory = staging[page].getMappedRange(0, size);
        for (const { range, piece, from, to, bytes } of parts) {
          results[range].set(new Uint32Array(memory, to, bytes / 4), (piece.start + from) / 4);
        }
        staging[page].unmap();
      }
      if (this.#pool) this.#pool.giveBack(staging);
      else this.#discard();
      return results;
    } catch (error) {
      this.#discard();
      await errors;
      checkAlive(device);
      if (error instanceof RangeError) throw new DeviceError("outputs", "they do not fit in the host's memory");
      throw lostWhileReading(error);
    }
  }

  #discard() {
    if (this.#pool) this.#pool.destroy(this.#staging);
    else for (const buffer of this.#staging) buffer.destroy();
  }
}

/** @param {unknown} error Of a mapping that failed with no error reported. */
export function lostWhileReading(error) {
  return new DeviceError("GPU", `the device was lost while reading: ${messageOf(error)}`, "load the model again");
}

/** A whole buffer's words. @param {GPUDevice} device @param {GPUBuffer} buffer @param {number} bytes @param {Promise<unknown>} [earlier] What its content depends on. */
export async function readBuffer(device, buffer, bytes, earlier) {
  const { result: readback, errors } = withErrorScopes(device, "read()", () => {
    const encoder = device.createCommandEncoder();
    const readback = new Readback(device, encoder, [[{ buffer, offset: 0, start: 0, bytes }]]);
    device.queue.submit([encoder.finish()]);
    return readback;
  });
  return (await readback.read(Promise.all([earlier, errors])))[0];
}
