// Streams shards to the GPU, a few at a time.
import { watched } from "./device.js";
import { damaged } from "./errors.js";
import { hurried } from "./waiting.js";
/** @import { Shard, WeightRecord } from "./formats.js" */

// Hashing, caching and uploading each copy a shard, so the host's peak is a few times this.
const BYTES_IN_FLIGHT = 64 << 20;
const SHARDS_IN_FLIGHT = { least: 2, most: 6 };

/** Call `work` on each item, `width` at once. @template T @param {T[]} items @param {number} width @param {(item: T, lane: number) => Promise<void>} work */
export function inLanes(items, width, work) {
  const queue = items.values();
  return Array.from({ length: width }, async (_, lane) => {
    for (const item of queue) await work(item, lane);
  });
}

/**
 * Start filling `targets`, by tensor name.
 * @param {import("./files.js").Files} files @param {Shard[]} allShards @param {GPUDevice} device
 * @param {Map<unknown, GPUBuffer>} targets @param {(progress: { loaded: number, total: number }) => void} onProgress @param {AbortSignal} signal
 */
export function streamWeights(files, allShards, device, targets, onProgress, signal) {
  const shards = allShards.filter((shard) => shard.records.some((record) => targets.has(record.tensor)));
  const total = shards.reduce((sum, shard) => sum + shard.nbytes, 0);
  const largest = shards.reduce((most, shard) => Math.max(most, shard.nbytes), 0);
  const width = Math.min(
    Math.max(Math.floor(BYTES_IN_FLIGHT / largest), SHARDS_IN_FLIGHT.least),
    SHARDS_IN_FLIGHT.most,
  );
  /** @type {Uint8Array<ArrayBuffer>[]} */
  const scratch = [];
  let loaded = 0;
  onProgress({ loaded, total });

  return inLanes(shards, width, async ({ dataPath, sha256, nbytes, records }, lane) => {
    try {
      scratch[lane] ??= new Uint8Array(largest);
    } catch {
      throw damaged(dataPath, `a shard of ${largest} bytes does not fit in memory`);
    }
    let counted = 0;
    const onBytes = (/** @type {number} */ count) => {
      if (count <= counted) return; // a retry starts again, but progress never goes back
      loaded += count - counted;
      counted = count;
      onProgress({ loaded, total });
    };
    const bytes = await files.cached(dataPath, sha256, { signal, onBytes, into: scratch[lane].subarray(0, nbytes) });
    const [, verdict] = watched(device, dataPath, () => {
      for (const record of records) {
        const target = targets.get(record.tensor);
        if (target) device.queue.writeBuffer(target, record.tensorOffset, decode(bytes, record));
      }
      device.queue.submit([]);
    });
    // Waiting lets the driver free its copy before the next shard comes.
    await hurried(device, Promise.all([verdict, device.queue.onSubmittedWorkDone().catch(() => {})]));
  });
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
  return words;
}
