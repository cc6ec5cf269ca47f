// Memory that shards pass through, one after another. It moves to whoever fills or hashes it, and so is never copied.
import { IN_DENO } from "./device.js";
import { damaged } from "./errors.js";

/** @typedef {Uint8Array<ArrayBuffer>} Bytes */

export class Scratch {
  #buffer = new ArrayBuffer(0);
  #capacity;
  /** @type {Worker | undefined} */
  #worker;
  #isWorkerReady = false;
  /** @type {(answer: { buffer?: ArrayBuffer, hash?: ArrayBuffer }) => void} */
  #onAnswer = () => {};

  /** @param {number} capacity @param {boolean} hashesApart Chromium hashes on the caller's thread, which stalls the page. */
  constructor(capacity, hashesApart) {
    this.#capacity = capacity;
    if (!hashesApart || IN_DENO) return;
    try {
      this.#worker = new Worker(new URL("./hash-worker.js", import.meta.url));
      this.#worker.onmessage = ({ data }) => ((this.#isWorkerReady = true), this.#onAnswer(data));
      this.#worker.onerror = (event) => (event.preventDefault(), this.close());
    } catch {
      // Another origin, or the page's policy, allows none.
    }
  }

  /**
   * Take a file that must have `size` bytes.
   * @param {string} path @param {ReadableStream<Bytes>} stream @param {number} size @param {(count: number) => void} onBytes
   * @param {AbortSignal} signal
   */
  async fill(path, stream, size, onBytes, signal) {
    try {
      // The byte past the end shows a file that is too long. A read that fails keeps the buffer.
      if (!this.#buffer.byteLength) this.#buffer = new ArrayBuffer(this.#capacity + 1);
    } catch {
      throw damaged(path, `a shard of ${this.#capacity} bytes does not fit in memory`);
    }
    /** @type {any} */
    let reader;
    let isInPlace = true;
    try {
      reader = stream.getReader({ mode: "byob" });
    } catch {
      [reader, isInPlace] = [stream.getReader(), false];
    }
    // Node's fetch leaves the body open when an abort comes with its last bytes.
    const cancel = () => reader.cancel().catch(() => {});
    signal.addEventListener("abort", cancel);
    try {
      signal.throwIfAborted();
      for (let count = 0; ;) {
        const room = new Uint8Array(this.#buffer, count, size + 1 - count);
        const { value, done } = await (isInPlace ? reader.read(room) : reader.read());
        signal.throwIfAborted();
        if (isInPlace && value) this.#buffer = value.buffer;
        if (done && count < size) throw damaged(path, `it is cut off, at ${count} of ${size} bytes`);
        if (done) return;
        if ((count += value.length) > size) throw damaged(path, `it is longer than its ${size} bytes`);
        if (!isInPlace) room.set(value);
        onBytes(count);
      }
    } finally {
      signal.removeEventListener("abort", cancel);
      cancel();
    }
  }

  /** The SHA-256 of the first `size` bytes, unless they were lost with the worker. @param {number} size */
  async hash(size) {
    if (!this.#isWorkerReady) return crypto.subtle.digest("SHA-256", this.bytes(size));
    const { buffer = this.#buffer, hash } = await new Promise((resolve) => {
      this.#onAnswer = resolve;
      this.#worker?.postMessage({ buffer: this.#buffer, size }, [this.#buffer]);
    });
    this.#buffer = buffer;
    return /** @type {ArrayBuffer | undefined} */ (hash);
  }

  /** @param {number} size */
  bytes(size) {
    return new Uint8Array(this.#buffer, 0, size);
  }

  close() {
    this.#worker?.terminate();
    this.#isWorkerReady = false;
    this.#onAnswer({});
  }
}
