// Submits steps of a decoder without waiting, and reads the outputs of several at once. It uploads only uniforms.
import { withErrorScopes } from "./device.js";
import { InputError } from "./errors.js";
import { faultError } from "./host.js";
import { lend, lose } from "./model.js";
import { lostWhileReading } from "./readback.js";
import { elementCount, fromWords } from "./tensors.js";
import { hurried } from "./waiting.js";
/** @import { Argument, CommandList, DecodedStep, Decoder, Parts, Recording, State, Step } from "./formats.js" */
/** @import { Executor } from "./executor.js" */

/** In one read. */
export const MOST_STEPS = 32;
// The next steps are queued, so nothing is gained by noticing at once. Only Firefox must be asked at all.
const UNHURRIED_MS = 1000;

/** @typedef {{ buffer: GPUBuffer, offset: number, bytes: number, output?: number, shape: number[] }} Result A status word, if it is no output. */

/** It lasts from one ordinary run of the decoder to the next. */
export class StepQueue {
  /** @type {GPUBuffer | undefined} */
  #token;
  #configuration;
  #model;
  #parts;
  #executor;
  #decoder;
  #state;
  #inputs;
  #outputs;

  /**
   * @param {object} model @param {Parts} parts @param {Executor} executor @param {Decoder} decoder @param {State} state
   * @param {Argument[]} inputs @param {string[]} outputs
   */
  constructor(model, parts, executor, decoder, state, inputs, outputs) {
    this.#configuration = parts.host.configuration;
    this.#model = model;
    this.#parts = parts;
    this.#executor = executor;
    this.#decoder = decoder;
    this.#state = state;
    this.#inputs = inputs;
    this.#outputs = outputs;
  }

  /**
   * Within a turn, submit up to `most` steps from `lengths` on.
   * @param {number} most @param {number[]} lengths @param {(lengths: number[]) => number[]} argumentsAfter
   * @param {() => void} [beforeFirst]
   * @returns {{ count: number, lengths: number[], read?: Promise<DecodedStep[]> }}
   */
  submit(most, lengths, argumentsAfter, beforeFirst) {
    const { device, buffers } = this.#parts;
    /** @type {{ lengths: number[], results: Result[] }[]} */
    const steps = [];
    /** @type {GPUBuffer[] | undefined} */
    let staging;
    let end = 0;
    const { errors } = withErrorScopes(device, "GPU", () => {
      while (steps.length < most) {
        const lists = this.#lists(argumentsAfter(lengths));
        if (!lists) break;
        for (const list of lists) buffers.reserve(list);
        const recordings = lists.map(({ commands }) => this.#executor.recordings.get(commands));
        const results = this.#results(recordings[recordings.length - 1]);
        const bytes = results.reduce((sum, each) => sum + each.bytes, 0);
        const [target] = (staging ??= buffers.staging.borrow(device, [MOST_STEPS * bytes]));
        if (end + bytes > target.size) break;
        const copies = results.map(({ buffer, offset, bytes }) =>
          copy(buffer, offset, target, (end += bytes) - bytes, bytes),
        );
        if (!steps.length) beforeFirst?.();
        if (lists.length > 1) this.#embed(lists[0], recordings[0], recordings[1]);
        this.#run(lists[lists.length - 1], recordings[recordings.length - 1], [], copies);
        steps.push({ lengths: (lengths = [...lists[lists.length - 1].values]), results });
      }
    });
    if (!staging) return { count: 0, lengths };
    const read = this.#read(staging, end, steps, errors);
    read.catch(() => {}); // the caller may have stopped
    return { count: steps.length, lengths, read };
  }

  /** The next step's lists, with the decoder's last, unless the step needs an ordinary run. @param {number[]} lengths */
  #lists(lengths) {
    const { host, description, buffers, memory, device } = this.#parts;
    const indexOf = (/** @type {string} */ name) => description.functions.findIndex((each) => each.name === name);
    const { embedder } = this.#decoder.generation;
    if (host.configuration !== this.#configuration) return;
    try {
      const lists = [host.start(indexOf(this.#decoder.name), this.#inputs, lengths)];
      if (embedder) {
        const { inputs, buffers: own } = description.functions[indexOf(embedder.function)];
        const { shape } = this.#inputs[this.#embeddingsIndex()];
        if (inputs[0].values || own.some((i) => description.buffers[i].kind === "weight" && !buffers.slots[i])) return;
        lists.unshift(
          host.start(indexOf(embedder.function), [{ where: "", dtype: "int64", shape: [shape[0], 1] }], []),
        );
      }
      const largest = Math.min(device.limits.maxBufferSize, device.limits.maxStorageBufferBindingSize);
      /** @param {CommandList} list */
      const isReady = (list) =>
        list.complete &&
        list.sizes.every((size) => size <= largest) &&
        !this.#executor.recordings.lacking(list.commands).length &&
        !(memory.isLimited && buffers.lacks(list));
      if (lists.every(isReady)) return lists;
    } catch (error) {
      if (!(error instanceof InputError)) throw error; // the run reports it, once the tokens before it are delivered
    }
  }

  #embeddingsIndex() {
    return this.#decoder.inputs.findIndex(({ name }) => name === this.#decoder.generation.embeddings);
  }

  /** @param {Recording} recording @returns {Result[]} */
  #results({ checks, outputs }) {
    const { buffers } = this.#parts;
    /** @type {Result[]} */
    const results = checks.map(([buffer, offset]) => ({ buffer: buffers.get(buffer), offset, bytes: 4, shape: [] }));
    for (const [output, buffer, offset, ...shape] of outputs) {
      const { name } = this.#decoder.outputs[output];
      const bytes = 4 * elementCount(shape);
      if (name === "token") this.#token = buffers.get(buffer);
      if (this.#outputs.includes(name))
        results.push({ buffer: bytes ? buffers.get(buffer) : buffers.uniforms, offset, bytes, output, shape });
    }
    return results;
  }

  /** Run the embedder from the last token into the decoder's input. @param {CommandList} list @param {Recording} own @param {Recording} decoding */
  #embed(list, own, decoding) {
    const { buffers, description } = this.#parts;
    const { embedder, embeddings } = this.#decoder.generation;
    const made = description.functions.find(({ name }) => name === embedder?.function)?.outputs ?? [];
    const [, source, offset, ...shape] = own.outputs.find(([index]) => made[index].name === embeddings) ?? [];
    const [, target] = decoding.inputs.find(([index]) => index === this.#embeddingsIndex()) ?? [];
    const token = /** @type {GPUBuffer} */ (this.#token);
    const before = own.inputs.map(([, buffer, at]) => copy(token, 0, buffers.get(buffer), at, 4 * shape[0]));
    this.#run(list, own, before, [copy(buffers.get(source), offset, buffers.get(target), 0, 4 * elementCount(shape))]);
  }

  /** The GPU is busy, so only a long list is cut. @param {CommandList} list @param {Recording} recording @param {Step[]} before @param {Step[]} after */
  #run(list, { batches, longBatches }, before, after) {
    const { device, buffers } = this.#parts;
    buffers.writeUniforms(list.uniforms);
    let steps = before;
    batches.forEach((batch, number) => {
      steps = steps.concat(batch);
      if (longBatches.has(number)) device.queue.submit([this.#executor.encode(steps.splice(0))]);
    });
    device.queue.submit([this.#executor.encode(steps.concat(after))]);
  }

  /**
   * @param {GPUBuffer[]} staging @param {number} bytes @param {{ lengths: number[], results: Result[] }[]} steps
   * @param {Promise<unknown>} errors @returns {Promise<DecodedStep[]>}
   */
  async #read(staging, bytes, steps, errors) {
    const { device, buffers, description, disposal } = this.#parts;
    let memory;
    try {
      const mapping = staging[0].mapAsync(GPUMapMode.READ, 0, bytes);
      await hurried(device, Promise.all([errors, mapping]), { waitedMs: UNHURRIED_MS });
      memory = new Uint32Array(staging[0].getMappedRange(0, bytes).slice(0));
      staging[0].unmap();
      buffers.staging.giveBack(staging);
    } catch (error) {
      buffers.staging.destroy(staging);
      disposal.throwIfAborted();
      await errors.catch((reported) => Promise.reject(this.#lose(reported)));
      throw this.#lose(lostWhileReading(error));
    }
    let at = 0;
    return steps.map(({ lengths, results }) => {
      /** @type {DecodedStep} */
      const step = { lengths, outputs: {} };
      for (const { bytes, output, shape } of results) {
        const words = memory.slice(at, (at += bytes / 4));
        const { name, dtype, wide } = this.#decoder.outputs[output ?? 0];
        if (output !== undefined) step.outputs[name] = fromWords(words, wide ? shape.slice(0, -1) : shape, dtype, wide);
        else if (words[0]) step.error = faultError(description, words[0] - 1);
      }
      return step;
    });
  }

  /** A buffer that was not granted stays invalid, so the state goes with it. @param {Error} error */
  #lose(error) {
    this.#parts.memory.isShort(error);
    lose(this.#state, error);
    lend(this.#model, (_, __, ___, reconfigure) => reconfigure({}, {})).catch(() => {}); // which frees all it can
    return error;
  }
}

/** @param {GPUBuffer} source @param {number} from @param {GPUBuffer} target @param {number} to @param {number} bytes @returns {Step} */
function copy(source, from, target, to, bytes) {
  return (encoder) => encoder.copyBufferToBuffer(source, from, target, to, bytes);
}
