// Compiles shaders, and decodes command lists into steps with their pipelines and bind groups.
import { entry } from "./bundle.js";
import { IN_DENO, watched } from "./device.js";
import { DeviceError, damaged, messageOf } from "./errors.js";
/** @import { Description, Pipeline, Plan, Step } from "./formats.js" */

const [DISPATCH, COPY, CLEAR, SUBMIT, INPUT, OUTPUT, READ, CHECK, COMPILE] = [1, 2, 3, 4, 5, 6, 7, 8, 9];
/** @type {Record<string, GPUBufferBindingType>} */
const BINDING_TYPES = { read: "read-only-storage", read_write: "storage", uniform: "uniform" };
const CACHED_PLANS = 8;
const CACHED_BIND_GROUPS = 16384;

/** @param {Uint32Array} words @returns {Generator<[number, number[]]>} */
function* commandsOf(words) {
  for (let at = 0; at < words.length;) {
    const word = words[at++];
    yield [word & 255, [...words.subarray(at, (at += word >>> 8))]];
  }
}

/** @param {Uint32Array} a @param {Uint32Array} b */
function areEqual(a, b) {
  if (a.length !== b.length) return false;
  for (let i = 0; i < a.length; i++) if (a[i] !== b[i]) return false;
  return true;
}

export class Commands {
  /** @type {Pipeline[]} */
  #pipelines = [];
  /** @type {Map<string, GPUBindGroup>} */
  #groups = new Map();
  /** @type {Plan[]} */
  #plans = [];
  #plansVersion = 0;
  #device;
  #description;
  #buffers;

  /** @param {GPUDevice} device @param {Description} description @param {import("./buffers.js").Buffers} buffers */
  constructor(device, description, buffers) {
    this.#device = device;
    this.#description = description;
    this.#buffers = buffers;
  }

  /** The shaders that a list of `prepare` asks for and that are not compiled yet. @param {Uint32Array} words */
  shadersWanted(words) {
    const asked = [...commandsOf(words)].flatMap(([opcode, [shader]]) => (opcode === COMPILE ? [shader] : []));
    return asked.filter((shader) => !this.#pipelines[shader]);
  }

  /** @param {number} index @param {string} source */
  async compile(index, source) {
    const device = this.#device;
    const { path, bindings, features } = this.#description.shaders[index];
    // Tint demands this line and naga refuses it, so the file has none.
    const code = features.includes("subgroups") ? `enable subgroups;\n${source}` : source;
    const [{ layout, pending }, verdict] = watched(device, path, () => {
      const entries = bindings.map((kind, binding) => ({
        binding,
        visibility: GPUShaderStage.COMPUTE,
        buffer: { type: BINDING_TYPES[kind], hasDynamicOffset: kind === "uniform" },
      }));
      const layout = device.createBindGroupLayout({ entries });
      // Deno compiles at once either way, and 2.6 refuses every call of the second.
      const pending = device[IN_DENO ? "createComputePipeline" : "createComputePipelineAsync"]({
        label: path,
        layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
        compute: { module: device.createShaderModule({ label: path, code }), entryPoint: "main" },
      });
      return { layout, pending };
    });
    const pipeline = await Promise.resolve(pending).catch(async (error) => {
      await verdict; // which has the compiler's own message
      throw new DeviceError(path, `it does not compile: ${messageOf(error)}`);
    });
    await verdict;
    this.#pipelines[index] = { pipeline, layout };
  }

  /** Runs at one shape, and most steps of a decoding loop, have the same commands. @param {Uint32Array} words */
  plan(words) {
    if (this.#plansVersion !== this.#buffers.version) this.#plans = [];
    this.#plansVersion = this.#buffers.version;
    const plan = this.#plans.find(({ commands }) => areEqual(commands, words)) ?? this.#decode(words);
    this.#plans = [plan, ...this.#plans.filter((other) => other !== plan)].slice(0, CACHED_PLANS);
    return plan;
  }

  /** @param {Uint32Array} commands */
  #decode(commands) {
    /** @type {Step[]} */
    let steps = [];
    /** @type {Plan} */
    const plan = { commands, submissions: [steps], inputs: [], outputs: [], reads: [], checks: [] };
    const lists = { [INPUT]: plan.inputs, [OUTPUT]: plan.outputs, [READ]: plan.reads, [CHECK]: plan.checks };
    if (this.#groups.size > CACHED_BIND_GROUPS) this.#groups.clear();
    for (const [opcode, operands] of commandsOf(commands)) {
      if (opcode === DISPATCH) {
        steps.push(this.#dispatch(operands));
      } else if (opcode === COPY) {
        const [source, from, target, to, size] = operands;
        const [a, b] = [this.#buffers.get(source), this.#buffers.get(target)];
        steps.push((encoder) => encoder.copyBufferToBuffer(a, from, b, to, size));
      } else if (opcode === CLEAR) {
        const buffer = this.#buffers.get(operands[0]);
        steps.push((encoder) => encoder.clearBuffer(buffer, operands[1], operands[2]));
      } else if (opcode === SUBMIT) {
        plan.submissions.push((steps = []));
      } else if (opcode in lists) {
        lists[opcode].push(operands);
      } else if (opcode !== COMPILE) {
        throw damaged("model.wasm", `its list has the unknown opcode ${opcode}`);
      }
    }
    return plan;
  }

  /** @param {number[]} operands @returns {Step} */
  #dispatch([shader, , x, y, z, uniformOffset, ...ranges]) {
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
    return { pipeline, group, offsets: bindings.includes("uniform") ? [uniformOffset] : [], x, y, z };
  }
}
