// Streams shards to the GPU, a few at a time.
import { withErrorScopes } from "./device.js";
import { Scratch } from "./scratch.js";
import { Uploads } from "./uploads.js";
import { hurried } from "./waiting.js";
/** @import { Shard, WeightRecord } from "./formats.js" */

// Hashing, caching and uploading each copy a shard, so the host's peak is a few times this.
const BYTES_IN_FLIGHT = 64 << 20;
const SHARDS_IN_FLIGHT = { least: 2, most: 6 };
const LEAST_PIECE_BYTES = 16 << 10; // too small for a staging buffer
const PIECES_IN_FLIGHT = 4;

/** Call `work` on each item, `width` at once, each in a place from 0 to `width`. @template T @param {T[]} items @param {number} width @param {(item: T, place: number) => Promise<void>} work */
export function fewAtATime(items, width, work) {
  const queue = items.values();
  return Array.from({ length: width }, async (_, place) => {
    for (const item of queue) await work(item, place);
  });
}

/**
 * Start filling `targets`, by tensor name.
 * @param {import("./files.js").Files} files @param {Shard[]} allShards @param {GPUDevice} device
 * @param {Map<unknown, GPUBuffer>} targets @param {number} staging The bytes that may be on their way to the GPU.
 * @param {(progress: { loaded: number, total: number }) => void} onProgress @param {AbortSignal} signal
 */
export function streamWeights(files, allShards, device, targets, staging, onProgress, signal) {
  const shards = allShards.filter((shard) => shard.records.some((record) => targets.has(record.tensor)));
  const total = shards.reduce((sum, shard) => sum + shard.nbytes, 0);
  const largest = shards.reduce((most, shard) => Math.max(most, shard.nbytes), 0);
  const width = Math.min(
    Math.max(Math.floor(BYTES_IN_FLIGHT / largest), SHARDS_IN_FLIGHT.least),
    SHARDS_IN_FLIGHT.most,
  );
  let loaded = 0;
  onProgress({ loaded, total }); // it may throw, so before any worker starts
  const isLarge = total > staging;
  const pieceBytes = Math.max(staging / PIECES_IN_FLIGHT, LEAST_PIECE_BYTES);
  const scratches = shards.slice(0, width).map(() => new Scratch(largest, isLarge));
  const uploads = new Uploads(device, PIECES_IN_FLIGHT);

  const streams = fewAtATime(shards, scratches.length, async (shard, place) => {
    let counted = 0;
    const onBytes = (/** @type {number} */ count) => {
      if (count <= counted) return; // a retry starts again, but progress never goes back
      loaded += count - counted;
      counted = count;
      onProgress({ loaded, total });
    };
    const { caching } = await files.shard(shard, scratches[place], onBytes, signal);
    const gpuErrors = [];
    for (const parts of piecesOf(shard, scratches[place].bytes(shard.nbytes), targets, pieceBytes)) {
      for (let busy; (busy = uploads.busy);) await busy;
      signal.throwIfAborted();
      const { errors } = withErrorScopes(device, shard.dataPath, () => {
        const encoder = device.createCommandEncoder();
        const isWhole = parts.reduce((sum, { data }) => sum + data.byteLength, 0) === pieceBytes;
        uploads.write(() => encoder, parts, isLarge && isWhole);
        device.queue.submit([encoder.finish()]);
        uploads.recycle();
      });
      gpuErrors.push(errors);
    }
    await Promise.all([caching, hurried(device, Promise.all(gpuErrors))]);
  });
  const ended = Promise.allSettled(streams).then(() => {
    for (const scratch of scratches) scratch.close();
    uploads.clear();
  });
  return [...streams, ended];
}

/** A shard's wanted records, a piece at a time. @param {Shard} shard @param {Uint8Array<ArrayBuffer>} bytes @param {Map<unknown, GPUBuffer>} targets @param {number} pieceBytes */
function* piecesOf({ records }, bytes, targets, pieceBytes) {
  /** @type {import("./uploads.js").Part[]} */
  let parts = [];
  let room = pieceBytes;
  for (const record of records) {
    const target = targets.get(record.tensor);
    if (!target) continue;
    const whole = decode(bytes, record);
    for (let from = 0; from < whole.length;) {
      const data = whole.subarray(from, from + room);
      parts.push({ target, offset: record.tensorOffset + from, data });
      from += data.length;
      if ((room -= data.length)) continue;
      yield parts;
      [parts, room] = [[], pieceBytes];
    }
  }
  if (parts.length) yield parts;
}

/** A record as whole words. @param {Uint8Array<ArrayBuffer>} shard @param {WeightRecord} record */
function decode(shard, { format, byteOffset, nbytes }) {
  if (format === "raw") {
    const bytes = shard.subarray(byteOffset, byteOffset + nbytes);
    if (nbytes % 4 === 0) return bytes;
    const padded = new Uint8Array(Math.ceil(nbytes / 4) * 4);
    padded.set(bytes);
    return padded;
  }
  const halves = new Uint16Array(shard.buffer, byteOffset, nbytes / 2);
  const words = new Uint32Array(halves.length);
  for (let i = 0; i < words.length; i++) words[i] = halves[i] << 16;
  return new Uint8Array(words.buffer);
}
