// Decodes command lists into steps with their pipelines and bind groups.
import { entry } from "./bundle.js";
import { damaged } from "./errors.js";
/** @import { Description, Plan, Step } from "./formats.js" */

const [DISPATCH, COPY, CLEAR, SUBMIT, INPUT, OUTPUT, READ, CHECK, COMPILE] = [1, 2, 3, 4, 5, 6, 7, 8, 9];
const CACHED_PLANS = 8;
const CACHED_BIND_GROUPS = 16384;
// The GPU idles while the browser translates a batch of steps, so the first is short. Each next one may be longer, as
// it is translated while the GPU works.
const FIRST_BATCH = 8;
const BATCH_GROWTH = 4;

/** @param {Uint32Array} words @returns {Generator<[number, number[]]>} */
function* commandsOf(words) {
  for (let at = 0; at < words.length;) {
    const word = words[at++];
    yield [word & 255, [...words.subarray(at, (at += word >>> 8))]];
  }
}

/** @param {number} wanted An opcode. @returns {(words: Uint32Array) => number[]} */
const shadersOf = (wanted) => (words) =>
  [...commandsOf(words)].flatMap(([opcode, [shader]]) => (opcode === wanted ? [shader] : []));
export const [compiledBy, dispatchedBy] = [COMPILE, DISPATCH].map(shadersOf);

/** @param {Uint32Array} a @param {Uint32Array} b */
function areEqual(a, b) {
  if (a === b) return true;
  if (a.length !== b.length) return false;
  for (let i = 0; i < a.length; i++) if (a[i] !== b[i]) return false;
  return true;
}

export class Commands {
  /** @type {Map<string, GPUBindGroup>} */
  #groups = new Map();
  /** @type {Plan[]} */
  #plans = [];
  #plansVersion = 0;
  #device;
  #description;
  #buffers;
  #pipelines;

  /** @param {GPUDevice} device @param {Description} description @param {import("./buffers.js").Buffers} buffers @param {import("./shaders.js").Shaders} shaders */
  constructor(device, description, buffers, { pipelines }) {
    this.#device = device;
    this.#description = description;
    this.#buffers = buffers;
    this.#pipelines = pipelines;
  }

  /** The shaders that a list needs and that are not compiled yet. @param {Uint32Array} words */
  lacking(words) {
    return this.#known(words) ? [] : dispatchedBy(words).filter((shader) => !this.#pipelines[shader]);
  }

  /** Whether its buffers are still the model's. @param {Plan} plan */
  isCurrent(plan) {
    return this.#plansVersion === this.#buffers.version && this.#plans.includes(plan);
  }

  /** Runs at one shape, and most steps of a decoding loop, have the same commands. @param {Uint32Array} words */
  plan(words) {
    if (this.#plansVersion !== this.#buffers.version) this.#plans = [];
    this.#plansVersion = this.#buffers.version;
    const plan = this.#known(words) ?? this.#decode(words);
    plan.commands = words; // a list that the host repeats is then known at a glance
    plan.uses++;
    this.#plans = [plan, ...this.#plans.filter((other) => other !== plan)].slice(0, CACHED_PLANS);
    return plan;
  }

  /** @param {Uint32Array} words */
  #known(words) {
    return this.#plans.find(({ commands }) => areEqual(commands, words));
  }

  /** @param {Uint32Array} commands */
  #decode(commands) {
    /** @type {Step[]} */
    let steps = [];
    /** @type {Plan} */
    const plan = {
      commands,
      batches: [steps],
      longBatches: new Set(),
      encoded: [],
      uses: 0,
      inputs: [],
      outputs: [],
      reads: [],
      checks: [],
    };
    const lists = { [INPUT]: plan.inputs, [OUTPUT]: plan.outputs, [READ]: plan.reads, [CHECK]: plan.checks };
    if (this.#groups.size > CACHED_BIND_GROUPS) this.#groups.clear();
    for (const [opcode, operands] of commandsOf(commands)) {
      if (opcode === DISPATCH) {
        if (steps.length >= FIRST_BATCH * BATCH_GROWTH ** (plan.batches.length - 1)) plan.batches.push((steps = []));
        steps.push(this.#dispatch(operands));
      } else if (opcode === COPY) {
        const [source, from, target, to, size] = operands;
        const [a, b] = [this.#buffers.get(source), this.#buffers.get(target)];
        steps.push((encoder) => encoder.copyBufferToBuffer(a, from, b, to, size));
      } else if (opcode === CLEAR) {
        const buffer = this.#buffers.get(operands[0]);
        steps.push((encoder) => encoder.clearBuffer(buffer, operands[1], operands[2]));
      } else if (opcode === SUBMIT) {
        plan.longBatches.add(plan.batches.length - 1);
        plan.batches.push((steps = []));
      } else if (opcode in lists) {
        lists[opcode].push(operands);
      } else if (opcode !== COMPILE) {
        throw damaged("model.wasm", `its list has the unknown opcode ${opcode}`);
      }
    }
    return plan;
  }

  /** @param {number[]} operands @returns {Step} */
  #dispatch([shader, launch, x, y, z, uniformOffset, ...ranges]) {
    const { pipeline, layout } = entry(this.#pipelines, shader);
    const { bindings, uniformBytes } = this.#description.shaders[shader];
    const key = `${shader}:${this.#buffers.sweptAt}:${ranges.map((word, i) => (i % 3 ? word : this.#buffers.ids[word]))}`;
    let group = this.#groups.get(key);
    if (!group) {
      const entries = bindings.map((kind, binding) => {
        if (kind === "uniform") return { binding, resource: { buffer: this.#buffers.uniforms, size: uniformBytes } };
        const [index, offset, size] = ranges.splice(0, 3);
        return { binding, resource: { buffer: this.#buffers.get(index), offset, size: size || undefined } };
      });
      this.#groups.set(key, (group = this.#device.createBindGroup({ layout, entries })));
    }
    return { pipeline, group, offsets: bindings.includes("uniform") ? [uniformOffset] : [], x, y, z, shader, launch };
  }
}
