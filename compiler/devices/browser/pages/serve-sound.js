// Sound in the page of `serve`: files as inputs, and players for outputs. tools/tensors/sounds.py is the shell's twin.
import { InputError } from "../../../../runtime_js/errors.js";
import { elementCount, isFloat } from "../../../../runtime_js/tensors.js";
import { element } from "./dom.js";
import { ask, askPacked } from "./serve-calls.js";
import { FULL_SCALE, toPcm, wavAddress } from "./wav.js";
/** @import { DType, InputTensor, Signature, Tensor, TensorSpec } from "../../../../runtime_js/types.js" */

const LARGEST_FILE_MIB = 256;
const MOST_CHANNELS = 8;
// Shorter axes of a fixed size are features or classes, as a rule.
const LEAST_SAMPLES = { input: 512, output: 4096, freeOutput: 256 };
const RATES = { min: 3000, max: 768000, guess: 22050 };

/** Which axes are which, if the tensor can hold one sound. @param {{ dtype: DType, shape: (number | string)[] }} tensor */
function soundLayout({ dtype, shape }) {
  const last = shape.length - 1;
  if (last < 0 || !(isFloat(dtype) || dtype === "int16")) return undefined;
  /** @param {number} axis */
  const isChannels = (axis, size = shape[axis]) =>
    typeof size === "string" ? /chan/i.test(size) : size <= MOST_CHANNELS;
  const isInterleaved = last > 0 && isChannels(last) && !isChannels(last - 1);
  const [time, channels] = isInterleaved ? [last - 1, last] : [last, isChannels(last - 1) ? last - 1 : -1];
  const others = shape.filter((size, axis) => axis !== time && axis !== channels && size !== 1);
  const isFramed = typeof shape[last] === "number" && others.length > 1;
  return isFramed || others.some((size) => typeof size === "number") ? undefined : { time, channels, isInterleaved };
}

/** @typedef {{ channels: Float32Array[], length: number, rate: number, ownRate: number }} Sound */
/** @typedef {{ note: HTMLElement, file?: File, audio?: Sound }} Slot */

/** The sounds of one function. */
export class Sounds {
  /** @type {Map<TensorSpec, Slot>} The inputs that can take one. */
  #slots = new Map();
  #rate = rateField("The model’s sample rate", "that of the file");
  /** @type {number | undefined} What the user has set for the players. */
  #outputRate;
  /** @type {string[]} */
  #addresses = [];
  #signature;
  #at;
  #onFile;

  /**
   * @param {Signature} signature @param {Map<string, number>} at The sizes to run with, which a sound sets.
   * @param {(open: () => Promise<TensorSpec>) => void} onFile Calls `open`, and then runs the function.
   */
  constructor(signature, at, onFile) {
    this.#signature = signature;
    this.#at = at;
    this.#onFile = onFile;
    for (const spec of signature.inputs) {
      const length = spec.shape[soundLayout(spec)?.time ?? -1] ?? 0;
      const isLong = typeof length === "string" || length >= LEAST_SAMPLES.input;
      if (isLong && spec.shape.length <= 3) this.#slots.set(spec, { note: element("p", { className: "hint" }) });
    }
  }

  /** For the card of an input. @param {TensorSpec} spec @returns {Node[]} */
  controls(spec) {
    const slot = this.#slots.get(spec);
    if (!slot) return [];
    const chooser = element("input", {
      type: "file",
      accept: "audio/*",
      hidden: true,
      ariaLabel: `Sound for ${spec.name}`,
    });
    chooser.onchange = () => {
      const file = chooser.files?.[0];
      chooser.value = ""; // so that the same file can be chosen again
      if (file) this.use(file, spec);
    };
    const button = element("button", { type: "button", onclick: () => chooser.click() }, "Choose a sound");
    const rate = spec === this.firstInput ? [this.#rate.label] : [];
    return [element("div", { className: "sound" }, button, chooser, ...rate), slot.note];
  }

  /** Where a dropped file goes. @returns {TensorSpec | undefined} */
  get firstInput() {
    return [...this.#slots.keys()][0];
  }

  /** @param {File} file */
  use(file, spec = /** @type {TensorSpec} */ (this.firstInput)) {
    this.#onFile(async () => {
      const audio = await decode(file, (await this.#modelRate()) || this.#decoded()[0]?.rate);
      Object.assign(/** @type {Slot} */ (this.#slots.get(spec)), { file, audio });
      this.#setSizes();
      return spec;
    });
  }

  /** Call it before each run, as the rate may have changed. */
  async prepare() {
    const [first] = this.#decoded();
    if (!first) return;
    const rate = (await this.#modelRate()) || first.ownRate;
    for (const slot of this.#slots.values()) {
      if (!slot.file || slot.audio?.rate === rate) continue;
      slot.audio = await decode(slot.file, rate);
      this.#setSizes();
    }
  }

  /** The input's sound, if it has one. @param {TensorSpec} spec @param {number[]} shape @returns {InputTensor | undefined} */
  tensor(spec, shape) {
    const { note, file, audio } = this.#slots.get(spec) ?? {};
    const layout = soundLayout(spec);
    if (!note || !file || !audio || !layout) return undefined;
    const { rate: sampleRate, ownRate } = audio;
    const had = audio.channels.length;
    const [length, channels] = [shape[layout.time], shape[layout.channels] ?? 1];
    if (length < audio.length && typeof spec.shape[layout.time] === "number") {
      const reason = `it has ${audio.length} samples at ${sampleRate} Hz, and input '${spec.name}' takes ${length}`;
      throw new InputError(file.name, reason, "choose a shorter sound, or set the model’s sample rate");
    }
    if (channels !== had && channels > 1 && had > 1) {
      const reason = `it has ${had} channels, and input '${spec.name}' takes ${channels}`;
      throw new InputError(file.name, reason, `save it with ${channels} channels, or with one`);
    }
    const one = new Float32Array(length * channels);
    const [channelStep, timeStep] = layout.isInterleaved ? [1, channels] : [length, 1];
    for (let channel = 0; channel < Math.max(channels, had); channel++) {
      const samples = audio.channels[channel % had].subarray(0, length);
      const [start, share] = [(channel % channels) * channelStep, Math.min(channels / had, 1)];
      samples.forEach((sample, i) => (one[start + i * timeStep] += sample * share));
    }
    const { pcm, warning } = spec.dtype === "int16" ? toPcm(one) : { pcm: undefined, warning: "" };
    note.textContent = [
      `${file.name}: ${(audio.length / sampleRate).toFixed(2)} s at ${sampleRate} Hz`,
      ownRate !== sampleRate && `resampled from ${ownRate} Hz`,
      channels !== had && (had > 1 ? `its ${had} channels averaged` : `repeated in ${channels} channels`),
      length !== audio.length && `${length < audio.length ? "cut" : "padded with silence"} to ${length} samples`,
      warning,
    ]
      .filter(Boolean)
      .join(", ");
    const batch = new (pcm ? Int16Array : Float32Array)(elementCount(shape));
    for (let start = 0; start < batch.length; start += one.length) batch.set(pcm ?? one, start);
    return { data: batch, shape };
  }

  /** Let go of the files that the last run's players have. */
  forgetPlayers() {
    for (const address of this.#addresses.splice(0)) URL.revokeObjectURL(address);
  }

  /** A player, if the output looks like sound, or a button for one, if it only could be. @param {string} name @param {Tensor} tensor @returns {Promise<Node[]>} */
  async player(name, tensor) {
    const layout = soundLayout(tensor);
    const declared = this.#signature.outputs.find((each) => each.name === name)?.shape ?? [];
    if (!layout || (/batch/i.test(`${declared[0]}`) && tensor.shape.length > 1 && tensor.shape[0] !== 1)) return [];
    const [length, channels] = [tensor.shape[layout.time], tensor.shape[layout.channels] ?? 1];
    const heard = this.#decoded()[0];
    const isFree = typeof declared[layout.time] === "string";
    if (length < (isFree || heard ? LEAST_SAMPLES.freeOutput : LEAST_SAMPLES.output)) return [];
    const scale = tensor.dtype === "int16" ? FULL_SCALE : 1;
    const samples = Float32Array.from({ length: length * channels }, (_, i) => {
      const from = layout.isInterleaved ? i : (i % channels) * length + Math.floor(i / channels);
      return Number(tensor.data[from]) / scale;
    });
    // Logits are too loud for sound, and probabilities are never negative.
    const power = samples.reduce((sum, sample) => sum + sample * sample, 0) / samples.length;
    const isWave = power <= 1 && samples.some((sample) => sample < 0);
    if (!Number.isFinite(power)) return [];
    const known = heard?.rate ?? (await this.#modelRate());
    const open = () => this.#controlsFor(name, samples, channels, known);
    if (isWave || (isFree && heard)) return open();
    const button = element("button", { type: "button", onclick: () => offer.replaceWith(...open()) }, "Play as sound");
    const offer = element("div", { className: "sound" }, button);
    return [offer];
  }

  /** @param {string} name @param {Float32Array} samples @param {number} channels @param {number} [known] The rate. */
  #controlsFor(name, samples, channels, known) {
    const { pcm, warning } = toPcm(samples);
    const audio = element("audio", { controls: true, ariaLabel: `Sound of ${name}` });
    const save = element("a", { download: `${name}.wav` }, "Save as WAV");
    const { label, input } = rateField(known ? "Play at" : "Play at (the bundle does not say)", "");
    const show = () => this.#addresses.push((audio.src = save.href = wavAddress(pcm, channels, input.valueAsNumber)));
    input.valueAsNumber = this.#outputRate ?? (known || RATES.guess);
    input.required = true;
    input.onchange = () => input.reportValidity() && ((this.#outputRate = input.valueAsNumber), show());
    show();
    const notes = warning ? [element("p", { className: "warning" }, `The sound is ${warning}.`)] : [];
    return [audio, element("div", { className: "sound" }, label, save), ...notes];
  }

  #decoded() {
    return [...this.#slots.values()].flatMap(({ audio }) => audio ?? []);
  }

  /** The one that the user gave, or else that of an imported repository. @returns {Promise<number | undefined>} */
  async #modelRate() {
    const { input } = this.#rate;
    if (input.validity.valid) return input.valueAsNumber || ((await ask("rate")) ?? undefined);
    const remedy = `give a whole number from ${RATES.min} to ${RATES.max}`;
    throw new InputError("sample rate", `${input.value} Hz is not one that a browser has`, remedy);
  }

  /** Inputs that share a dimension get the longest sound's. */
  #setSizes() {
    const sizes = new Map();
    for (const [spec, { audio }] of this.#slots) {
      const layout = soundLayout(spec);
      if (!audio || !layout) continue;
      spec.shape.forEach((name, axis) => {
        const size = axis === layout.time ? audio.length : axis === layout.channels ? audio.channels.length : 1;
        const isFree = this.#signature.dimensions.some((each) => each.name === name);
        if (isFree) sizes.set(name, Math.max(size, sizes.get(name) ?? 0));
      });
    }
    for (const [name, size] of sizes) this.#at.set(name, size);
  }
}

/** @param {string} text @param {string} placeholder */
function rateField(text, placeholder) {
  const input = element("input", { type: "number", min: `${RATES.min}`, max: `${RATES.max}`, placeholder });
  return { input, label: element("label", {}, `${text}, in Hz`, input) };
}

/**
 * The server reads it, as a browser would play a file that is cut off, and tells no file's own rate.
 * @param {File} file @param {number} [rate] By default the file's. @returns {Promise<Sound>}
 */
async function decode(file, rate) {
  if (file.size > LARGEST_FILE_MIB * 2 ** 20)
    throw new InputError(file.name, `it is over ${LARGEST_FILE_MIB} MiB`, "cut it, or give it to run --input");
  const sound = await askPacked("sound", { name: file.name, content: new Uint8Array(await file.arrayBuffer()), rate });
  const channels = sound.channels.map((/** @type {ArrayBuffer} */ bytes) => new Float32Array(bytes));
  return { ...sound, channels, length: channels[0].length };
}
