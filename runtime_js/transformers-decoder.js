// A decoder as transformers.js drives it. The library passes caches from each run to the next, but they stay in the
// bundle's state: it gets one tensor with no data in their place, which stands for the tokens so far.
import { InputError } from "./errors.js";
import { Tensor, toInput } from "./ort-tensor.js";
import { elementCount, uploadWords } from "./tensors.js";
/** @import { Decoder } from "./formats.js" */
/** @import { GpuTensor } from "./tensors.js" */
/** @import { Model, TensorSpec } from "./types.js" */

/** @typedef {{ data: any, shape: number[], dtype: string }} Input */
/** @typedef {{ before?: Piece, end: number, tokens: Record<string, Input> }} Piece The tokens of one run, after which the state holds `end`. */

const KEEP = "num_logits_to_keep"; // the library asks for 1 in `generate`, and otherwise for all
const ENCODED = "encoder_hidden_states";
/** @type {Record<string, number>} The inputs with an element for each new token, and their axes. */
const TOKEN_AXES = { input_ids: 1, inputs_embeds: 1, token_type_ids: 1, position_ids: -1, cache_position: -1 };
const SAMPLER = { temperature: { data: [0], shape: [] }, return_logits: { data: [1], shape: [] } };

/** @type {WeakMap<object, Piece>} By the tensor that stands for it. */
const pasts = new WeakMap();

export class DecoderSession {
  /** @type {Piece | undefined} What the state holds, if that is known. */
  #held;
  /** @type {{ source: Tensor, copy: GpuTensor } | undefined} */
  #encoded;
  #model;
  #decoder;
  #past;
  #present;

  /** @param {Model<any>} model @param {Decoder} decoder @param {TensorSpec[]} inputs Those that the library must give. */
  constructor(model, decoder, inputs) {
    const caches = decoder.states.filter((name) => name.startsWith("past") && !name.includes("encoder"));
    this.#model = model;
    this.#decoder = decoder;
    this.#past = caches.find((name) => name.startsWith("past_key_values.")) ?? caches[0];
    this.#present = this.#past.replace(/^past(_key_values)?/, "present");
    const shape = ["batch_size", 1, "past_sequence_length", 1];
    /** @type {TensorSpec[]} */
    this.inputs = [
      ...inputs.filter(({ name }) => name !== KEEP),
      { name: KEEP, dtype: "int64", shape: [] },
      { name: this.#past, dtype: "float32", shape },
    ];
    /** @type {TensorSpec[]} */
    this.outputs = [
      { name: "logits", dtype: "float32", shape: ["batch_size", KEEP, "vocab_size"] },
      { name: this.#present, dtype: "float32", shape },
    ];
  }

  /** The library lets one run end before the next. @param {Record<string, Tensor>} feeds */
  async run({ [this.#past]: past, [KEEP]: keep, ...feeds }) {
    let piece = pasts.get(past);
    if (!piece && past.size)
      throw new InputError("past_key_values", "this model did not make them", "pass those that it returned, or none");
    const inputs = Object.fromEntries(Object.entries(feeds).map(([name, feed]) => [name, toInput(feed)]));
    const [batch, count] = (inputs.input_ids ?? inputs.inputs_embeds).shape;
    if (!count) throw new InputError("the prompt", "it has no tokens", "give at least one");
    const [start, kept] = [piece?.end ?? 0, Math.min(Number(keep.data[0]) || count, count)];
    if (!piece) this.dispose(); // the same tensor may hold another sound by now
    /** @type {Record<string, any>} */
    const others = { ...inputs, ...this.#onGpu(feeds[ENCODED]) };
    if (this.#decoder.inputs.some(({ name }) => name === KEEP)) others[KEEP] = { ...toInput(keep), data: [1] };

    if (!piece || piece !== this.#held) {
      // The state holds another sequence, so this one's is computed again.
      const earlier = [];
      for (let each = piece; each; each = each.before) earlier.unshift(each);
      this.#held = undefined;
      await this.#model.reset(this.#decoder.name);
      for (const each of earlier) await this.#feed(each, others, start + count, false);
    }
    // A run gives the logits of its last token, and may have a limit on its tokens.
    const steps = [];
    for (let from = 0, to; from < count; from = to) {
      to = Math.min(from + (this.#decoder.generation.mostTokens ?? count), Math.max(count - kept, from) + 1);
      const tokens = Object.entries(inputs).filter(([name]) => name in TOKEN_AXES);
      const cuts = tokens.map(([name, input]) => [
        name,
        cut(input, TOKEN_AXES[name], from, /** @type {number} */ (to)),
      ]);
      piece = { before: piece, end: start + to, tokens: Object.fromEntries(cuts) };
      const logits = await this.#feed(piece, others, start + count, to > count - kept);
      if (logits) steps.push(logits);
    }

    const dims = [batch, 1, start + count, 1];
    const present = Tensor.fromGpuBuffer(/** @type {any} */ (undefined), { dims, download: refuseDownload });
    if (piece) pasts.set(present, piece);
    return { logits: stacked(steps, batch), [this.#present]: present };
  }

  dispose() {
    this.#encoded?.copy.dispose();
    this.#encoded = undefined;
  }

  /** @param {Piece} piece @param {Record<string, any>} others @param {number} total The mask's width. @param {boolean} isWanted */
  async #feed(piece, others, total, isWanted) {
    /** @type {Record<string, any>} */
    const inputs = { ...others, ...piece.tokens, ...SAMPLER };
    if (others.attention_mask && piece.end < total)
      inputs.attention_mask = cut(others.attention_mask, -1, 0, piece.end);
    this.#held = undefined;
    const options = { function: this.#decoder.name, outputs: ["logits"], keepOnGpu: !isWanted };
    const { logits } = /** @type {any} */ (await this.#model.run(inputs, options));
    this.#held = piece;
    if (isWanted) return /** @type {Float32Array} */ (logits.data);
    logits.takeOutcome()?.catch(() => {}); // the next run fails with it
    logits.dispose();
  }

  /** The library gives the encoder's output to every step, so it is uploaded once. @param {Tensor} [source] */
  #onGpu(source) {
    if (!source || source.data instanceof Uint16Array) return; // float16 as bits
    const { device } = this.#model;
    if (this.#encoded?.source !== source) {
      this.dispose();
      const words = source.type === "float32" ? source.data : new Float32Array(source.data);
      this.#encoded = { source, copy: uploadWords(device, words, source.dims, source.type) };
    }
    return { [ENCODED]: /** @type {any} */ (this.#encoded.copy) };
  }
}

function refuseDownload() {
  throw new InputError("past_key_values", "they stay in the bundle's state, and cannot be read");
}

/** A copy of the places from `from` up to `to` on an axis. @param {Input} input @param {number} axis @param {number} from @param {number} to */
function cut({ data, shape, dtype }, axis, from, to) {
  const at = (axis + shape.length) % shape.length;
  const [outer, inner] = [elementCount(shape.slice(0, at)), elementCount(shape.slice(at + 1))];
  const part = new data.constructor(outer * (to - from) * inner);
  for (let row = 0; row < outer; row++) {
    const start = row * shape[at];
    part.set(data.subarray((start + from) * inner, (start + to) * inner), row * (to - from) * inner);
  }
  return { data: part, shape: shape.with(at, to - from), dtype };
}

/** [batch, steps, vocabulary] of each step's [batch, vocabulary]. @param {Float32Array[]} steps @param {number} batch */
function stacked(steps, batch) {
  const width = steps[0].length / batch;
  const data = steps.length > 1 ? new Float32Array(batch * steps.length * width) : steps[0];
  if (steps.length > 1)
    steps.forEach((logits, step) => {
      for (let row = 0; row < batch; row++)
        data.set(logits.subarray(row * width, (row + 1) * width), (row * steps.length + step) * width);
    });
  return new Tensor(data, [batch, steps.length, width]);
}
