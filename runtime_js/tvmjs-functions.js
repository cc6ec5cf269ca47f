// A bundle's functions as TVM's virtual machine offers them: arguments by position, and results at once.
import { OUTPUT, splitCommands } from "./commands.js";
import { InputError } from "./errors.js";
import { GpuTensor, checkInputs, isFloat } from "./tensors.js";
import { Content, NDArray, TVMArray } from "./tvmjs-arrays.js";
import { DLDevice, unsupported } from "./tvmjs-context.js";
/** @import { Description, FunctionEntry } from "./formats.js" */
/** @import { DType, Tensor, TensorSpec } from "./types.js" */

/**
 * @typedef {object} Program
 * @property {import("./tvmjs-context.js").Context} context
 * @property {Description} description
 * @property {import("./host.js").Host} shapes A host program apart from the model's, which may be in mid-run.
 * @property {() => Promise<import("./index.js").Model<any>>} model
 * @property {() => number} seed
 * @property {Map<string, string>} weightsGiven By function, the names of those that the page has passed to it.
 */
/** @typedef {{ content: Content, shape?: number[], dtype: DType }} Given */

export class Scalar {
  /** @param {number} value @param {string} dtype */
  constructor(value, dtype) {
    this.value = value;
    this.dtype = dtype;
  }
}

/** Stands for weights in a call. The function has its own, laid out for its kernels. */
export class Weights {
  /** @param {string} name */
  constructor(name) {
    this.name = name;
  }

  get() {
    unsupported("reading a weight", "pass the weights to the function as they are");
  }

  dispose() {}
}

export class VirtualMachine {
  #program;

  /** @param {Program} program */
  constructor(program) {
    this.#program = program;
  }

  /** @param {string} name */
  getFunction(name) {
    const program = this.#program;
    const { functions } = program.description;
    const index = functions.findIndex((each) => each.name === name);
    const where = `function '${name}'`;
    if (index < 0) {
      const names = functions.map((each) => `'${each.name}'`).join(", ");
      throw new InputError(where, "the bundle has no such function", `it has ${names}; import --add gives it more`);
    }
    if (functions[index].states.length) unsupported(`${where}, which keeps state`, "use load(), and run or generate");
    const call = (/** @type {unknown[]} */ ...values) => program.context.attach(() => start(program, index, values));
    return program.context.attach(() => Object.assign(call, { dispose() {} }));
  }

  getInternalModule() {
    return this;
  }

  dispose() {}
}

/** Check a call and queue it. @param {Program} program @param {number} index @param {unknown[]} values */
function start(program, index, values) {
  const { context } = program;
  const signature = program.description.functions[index];
  const given = bind(program, signature, values);
  const shapes = outputShapes(program, index, given);
  const seed = signature.inputs.some((spec) => spec.isSeed && !given.has(spec)) ? program.seed() : undefined;

  for (const { content } of given.values()) content.hold();
  const running = context.enqueue(async () => {
    try {
      const inputs = [];
      for (const [spec, each] of given) inputs.push([spec.name, await asInput(spec, each)]);
      const options = { function: signature.name, keepOnGpu: /** @type {const} */ (true), seed };
      const model = await program.model();
      const outputs = /** @type {Record<string, GpuTensor>} */ (await model.run(Object.fromEntries(inputs), options));
      context.track(Object.values(outputs)[0].takeOutcome());
      return outputs;
    } finally {
      for (const { content } of given.values()) content.drop();
    }
  });

  /** @type {Map<string, Content>} An output may be listed twice. */
  const contents = new Map();
  const results = signature.outputs.map(({ name, dtype }, i) => {
    const arriving = () => running.then((outputs) => outputs[name]);
    const content = contents.get(name) ?? new Content(context, arriving());
    contents.set(name, content);
    const cell = { content: content.hold(), users: 0 };
    return new NDArray(context, shapes[i], dtype, new DLDevice("webgpu", 0, context), cell);
  });
  if (results.length === 1) return results[0];
  const tuple = new TVMArray(context, results);
  for (const result of results) result.dispose();
  return tuple;
}

/** Match the arguments to the function's inputs. @param {Program} program @param {FunctionEntry} signature @param {unknown[]} values */
function bind({ context, weightsGiven }, { name, inputs }, values) {
  const where = `function '${name}'`;
  /** @type {(value: unknown) => unknown[]} */
  const flat = (value) => (value instanceof TVMArray ? value.items.flatMap(flat) : [value]);
  const all = values.flatMap(flat);
  const weights = all.flatMap((value) => (value instanceof Weights ? [value.name] : [])).join();
  if (weights && weights !== (weightsGiven.get(name) ?? weights))
    unsupported(`${where} with a second set of weights`, "import each set as a function of its own");
  if (weights) weightsGiven.set(name, weights);

  const tensors = all.filter((value) => !(value instanceof Weights));
  const needed = inputs.filter((spec) => !spec.isSeed && !spec.default);
  const specs = tensors.length === needed.length ? needed : inputs;
  if (tensors.length < needed.length || tensors.length > inputs.length) {
    const reason = `it was given ${tensors.length} arguments besides weights, and takes ${needed.length}`;
    throw new InputError(where, reason, `give ${needed.map((spec) => `'${spec.name}'`).join(", ") || "none"}`);
  }
  /** @type {Map<TensorSpec, Given>} */
  const given = new Map();
  tensors.forEach((value, i) => {
    const spec = specs[i];
    if (value instanceof NDArray) return given.set(spec, { ...NDArray.contentOf(value), dtype: value.dtype });
    const number = value instanceof Scalar ? value.value : value;
    if (!["number", "bigint", "boolean"].includes(typeof number))
      throw new InputError(`input '${spec.name}'`, "it is no array or scalar", "make one with empty().copyFrom()");
    const tensor = /** @type {any} */ ({ data: [number], shape: [], dtype: spec.dtype });
    given.set(spec, { content: new Content(context, tensor), shape: [], dtype: spec.dtype });
  });
  return given;
}

/** TVM's pages cannot fill an int64 array, so any integers will do for integers. @param {TensorSpec} spec @param {DType} dtype */
const typeFor = (spec, dtype) => (isFloat(spec.dtype) || isFloat(dtype) ? dtype : spec.dtype);

/** @param {TensorSpec} spec @param {Given} given */
async function asInput(spec, { content, shape: known, dtype }) {
  const value = await content.ready;
  const form = { shape: known ?? value.shape, dtype: typeFor(spec, dtype) };
  if (!(value instanceof GpuTensor)) return { ...value, ...form };
  const read = async () => ({ ...(await value.read()), ...form });
  if (form.dtype !== dtype) return read();
  // A view has the tensor's buffer, and another shape.
  const [bufferOn, takeOutcome] = [value.bufferOn.bind(value), value.takeOutcome.bind(value)];
  return { ...form, device: value.device, wide: value.wide, bufferOn, takeOutcome, read };
}

/**
 * Those that can be told before the GPU has run. Inputs that the function refuses throw here, as they do in TVM.
 * @param {Program} program @param {number} index @param {Map<TensorSpec, Given>} given @returns {(number[] | undefined)[]}
 */
function outputShapes({ description, shapes: host }, index, given) {
  const signature = description.functions[index];
  const shapes = signature.outputs.map(({ shape }) =>
    shape.every((size) => typeof size === "number") ? shape : undefined,
  );
  if ([...given.values()].some(({ shape }) => !shape)) return shapes;
  const standIns = [...given].map(([spec, { content, shape, dtype }]) => {
    const { data } = /** @type {Partial<Tensor>} */ (content.value ?? {});
    return [spec.name, { shape, dtype: typeFor(spec, dtype), ...(data ? { data } : { bufferOn: true }) }];
  });
  const inputs = checkInputs(signature, Object.fromEntries(standIns));
  if (inputs.some(({ gpu }, i) => gpu && signature.inputs[i].values)) return shapes;
  const list = host.start(index, inputs, []);
  if (!list.complete) return shapes;
  for (const [opcode, [output, , , ...shape]] of splitCommands(list.commands)) {
    if (opcode === OUTPUT) shapes[output] = signature.outputs[output].wide ? shape.slice(0, -1) : shape;
  }
  return shapes;
}
