// Where a run's time goes in a page.
import { stagingBuffer, storageBuffer } from "../../../../runtime_js/device.js";
import { DeviceError } from "../../../../runtime_js/errors.js";
import { readBuffer } from "../../../../runtime_js/readback.js";
import { checkInput, toWords, uploadWords } from "../../../../runtime_js/tensors.js";
import { hurried } from "../../../../runtime_js/waiting.js";
/** @import { Dispatch } from "../../../../runtime_js/formats.js" */
/** @import { Model } from "../../../../runtime_js/index.js" */

/** @typedef {{ runtime: string, model: Model, name: string, inputs: Record<string, any> }} Subject */

const PASSES_A_QUERY_SET = 2048; // WebGPU allows 4,096 queries
const ROUNDS = { fewest: 3, most: 200 };

/** For `load`: its device gets timestamp queries as well. */
export const withTimestamps = {
  /** @param {GPURequestAdapterOptions} options */
  async requestAdapter(options) {
    const adapter = await navigator.gpu.requestAdapter(options);
    if (!adapter) return null;
    if (!adapter.features.has("timestamp-query")) {
      throw new DeviceError("browser", "it has no timestamp queries, so it cannot profile", "leave out --profile");
    }
    const request = adapter.requestDevice.bind(adapter);
    adapter.requestDevice = (needs) =>
      request({ ...needs, requiredFeatures: [...(needs?.requiredFeatures ?? []), "timestamp-query"] });
    return adapter;
  },
};

/** One run's dispatches, each with its nanoseconds. @param {Subject} subject */
export async function profileDispatches(subject) {
  const passes = await timePasses(subject, true);
  return passes.map(({ first: { launch, shader, x, y, z }, ns }) => ({ launch, shader, grid: [x, y, z], ns }));
}

/**
 * Median milliseconds. Much of a transfer happens in another process, where a page has no clock, so its cost is the
 * difference between runs with it and without it.
 * @param {Subject} subject @param {number} seconds
 */
export async function splitTime(subject, seconds) {
  const { model, name, inputs } = subject;
  const { device } = model;
  const onGpu = uploaded(subject);
  const [word, staging] = [storageBuffer(device, 4), stagingBuffer(device, 4)];
  const { submit } = device.queue;
  let submitted = 0;
  device.queue.submit = (commands) => {
    submit.call(device.queue, commands);
    if ([...commands].length) submitted = performance.now();
  };

  /** @param {() => Promise<unknown>} work @param {() => number} end */
  const time = async (work, end = () => performance.now()) => {
    await model.reset(name);
    const start = performance.now();
    await work();
    return end() - start;
  };
  /** @param {(mapping: Promise<unknown>) => Promise<unknown>} wait */
  const readWord = async (wait) => {
    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(word, 0, staging, 0, 4);
    device.queue.submit([encoder.finish()]);
    await wait(staging.mapAsync(GPUMapMode.READ));
    staging.unmap();
  };
  const noOutputs = { function: name, outputs: [] };
  const measures = {
    whole: () => time(() => model.run(inputs, { function: name })),
    unread: () => time(() => model.run(inputs, noOutputs)),
    resident: () => time(() => model.run(onGpu, noOutputs)),
    encoding: () =>
      time(
        () => model.run(onGpu, noOutputs),
        () => submitted,
      ),
    gpu: async () => (await timePasses(subject, false)).reduce((sum, { ns }) => sum + ns / 1e6, 0),
    roundTrip: () => time(() => readWord((mapping) => hurried(device, mapping))),
    unhurried: () => time(() => readWord((mapping) => mapping)),
  };
  try {
    /** @type {Record<string, number>} */
    const ms = {};
    for (const [key, measure] of Object.entries(measures)) {
      const deadline = performance.now() + (1e3 * seconds) / 4;
      const times = [];
      while (times.length < ROUNDS.fewest || (performance.now() < deadline && times.length < ROUNDS.most)) {
        times.push(await measure());
      }
      ms[key] = times.sort((a, b) => a - b)[times.length >> 1];
    }
    return {
      upload_ms: Math.max(ms.unread - ms.resident, 0),
      encoding_ms: ms.encoding,
      gpu_ms: ms.gpu,
      waiting_ms: Math.max(ms.resident - ms.encoding - ms.gpu, 0),
      read_back_ms: Math.max(ms.whole - ms.unread, 0),
      round_trip_ms: ms.roundTrip,
      unhurried_round_trip_ms: ms.unhurried,
    };
  } finally {
    Reflect.deleteProperty(device.queue, "submit");
    for (const tensor of Object.values(onGpu)) tensor.dispose?.();
    word.destroy();
    staging.destroy();
  }
}

/** The inputs on the GPU, but for those whose values the host program needs. @param {Subject} subject */
function uploaded({ model: { device, functions }, name, inputs }) {
  const tensors = { ...inputs };
  for (const spec of functions[name].inputs) {
    if (Reflect.get(spec, "values") || !Object.hasOwn(inputs, spec.name)) continue;
    const input = checkInput(spec, inputs[spec.name]);
    tensors[spec.name] = uploadWords(device, toWords(input.data ?? [], input), input.shape, spec.dtype, input.wide);
  }
  return tensors;
}

/** Run once, with timestamps around each compute pass. @param {Subject} subject @param {boolean} isPerDispatch */
async function timePasses({ model, name, inputs }, isPerDispatch) {
  const Model = /** @type {any} */ (model.constructor);
  const { device } = model;
  /** @type {GPUQuerySet[]} */
  const sets = [];
  /** @type {Dispatch[]} */
  const firsts = [];
  /** @param {Dispatch} first */
  const pass = (first) => {
    const query = 2 * ((firsts.push(first) - 1) % PASSES_A_QUERY_SET);
    if (!query) sets.push(device.createQuerySet({ type: "timestamp", count: 2 * PASSES_A_QUERY_SET }));
    const querySet = sets[sets.length - 1];
    return { timestampWrites: { querySet, beginningOfPassWriteIndex: query, endOfPassWriteIndex: query + 1 } };
  };
  await model.reset(name);
  Model.watch(model, { isPerDispatch, pass });
  try {
    await model.run(inputs, { function: name, outputs: [] });
  } finally {
    Model.watch(model, undefined);
  }

  const size = 16 * firsts.length;
  const resolved = device.createBuffer({ size, usage: GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC });
  const encoder = device.createCommandEncoder();
  sets.forEach((set, i) => {
    const passes = Math.min(firsts.length - i * PASSES_A_QUERY_SET, PASSES_A_QUERY_SET);
    encoder.resolveQuerySet(set, 0, 2 * passes, resolved, 16 * i * PASSES_A_QUERY_SET);
  });
  device.queue.submit([encoder.finish()]);
  const stamps = new BigInt64Array((await readBuffer(device, resolved, size)).buffer);
  for (const each of [resolved, ...sets]) each.destroy();
  return firsts.map((first, i) => ({ first, ns: Math.max(Number(stamps[2 * i + 1] - stamps[2 * i]), 0) }));
}
