// The peer: onnxruntime-web on WebGPU, from host arrays to host arrays.
import { ARRAYS, elementCount } from "../../../../runtime_js/tensors.js";
import { hurried } from "../../../../runtime_js/waiting.js";
/** @import { DType } from "../../../../runtime_js/types.js" */
/** @import { Contender } from "./bench.js" */
/** @import { Packed } from "./tensors.js" */

/** @typedef {{ name: string, shape: number[], dtype: DType }} Output */
/**
 * @typedef {object} PeerRequest
 * @property {string} folder Which has the library's files, model.onnx and the external data.
 * @property {{ path: string, bytes: number }[]} data
 * @property {Packed[]} inputs
 * @property {Output[]} outputs
 * @property {boolean} capture Record the graph once, and replay it on bound buffers.
 * @property {boolean} [bindOutputs] With `capture`: the output buffers are ours, and not its own.
 * @property {boolean} hurry Let it wait for the GPU as our runtime does.
 */

// Only its JSPI build reads a Blob piece by piece, which is how weights larger than an array can load.
const LARGEST_ARRAY_BYTES = 2 ** 31 - 2 ** 21;
let instances = 0;

/** @param {PeerRequest} request @returns {Promise<Contender>} */
export async function openPeer({ folder, data, inputs, outputs, capture, bindOutputs, hurry }) {
  const base = new URL(folder, location.href).href;
  // Each gets an instance of its own, since a failed capture leaves the library's WebAssembly unusable.
  const ort = await import(`${base}ort.${"Suspending" in WebAssembly ? "jspi" : "webgpu"}.min.mjs?${instances++}`);
  ort.env.wasm.wasmPaths = base;
  ort.env.webgpu.powerPreference = "high-performance";
  ort.env.logLevel = "fatal";
  const externalData = await Promise.all(
    data.map(async ({ path, bytes }) => ({
      path,
      data: bytes > LARGEST_ARRAY_BYTES ? await (await fetch(base + path)).blob() : base + path,
    })),
  );
  const session = await ort.InferenceSession.create(`${base}model.onnx`, {
    executionProviders: [{ name: "webgpu", validationMode: "disabled" }],
    externalData,
    logSeverityLevel: 4,
    ...(capture && { enableGraphCapture: true, preferredOutputLocation: "gpu-buffer" }),
  });
  /** @type {GPUDevice} */
  const device = await ort.env.webgpu.device;
  const arrays = inputs.map(({ dtype, carrier, bytes }) => {
    const given = new ARRAYS[carrier](bytes);
    return dtype === carrier ? given : new ARRAYS[dtype](/** @type {any} */ (given));
  });
  const step = (capture ? capturedStep : plainStep)({ ort, session, device, inputs, arrays, outputs, bindOutputs });

  const { mapAsync } = GPUBuffer.prototype;
  const forecast = {};
  if (hurry) {
    GPUBuffer.prototype.mapAsync = function (/** @type {[number]} */ ...range) {
      return hurried(device, mapAsync.apply(this, range), forecast);
    };
  }
  return { step, close: () => ((GPUBuffer.prototype.mapAsync = mapAsync), session.release()) };
}

/** @typedef {{ ort: any, session: any, device: GPUDevice, inputs: Packed[], arrays: ArrayBufferView<any>[], outputs: Output[], bindOutputs?: boolean }} Setting */

/** @param {Setting} setting */
function plainStep({ ort, session, inputs, arrays, outputs }) {
  const feeds = Object.fromEntries(
    inputs.map(({ name, dtype, shape }, i) => [name, new ort.Tensor(dtype, arrays[i], shape)]),
  );
  return async () => {
    const results = await session.run(feeds);
    return Object.fromEntries(
      outputs.map(({ name, dtype }) => [name, { data: results[name].data, shape: results[name].dims, dtype }]),
    );
  };
}

/** @param {Setting} setting */
function capturedStep({ ort, session, device, inputs, arrays, outputs, bindOutputs }) {
  const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  /** @param {Output} tensor */
  const bind = ({ name, dtype, shape }) => {
    const count = elementCount(shape);
    const size = Math.ceil((count * ARRAYS[dtype].BYTES_PER_ELEMENT) / 16) * 16;
    const buffer = device.createBuffer({ size, usage: STORAGE | COPY_SRC | COPY_DST });
    return { name, count, buffer, tensor: ort.Tensor.fromGpuBuffer(buffer, { dataType: dtype, dims: shape }) };
  };
  const [sources, results] = [inputs.map(bind), outputs.map(bind)];
  const [feeds, fetches] = [sources, results].map((list) =>
    Object.fromEntries(list.map(({ name, tensor }) => [name, tensor])),
  );
  const staging = results.map(({ buffer }) => device.createBuffer({ size: buffer.size, usage: MAP_READ | COPY_DST }));
  // writeBuffer takes only whole words.
  const padded = sources.map(({ buffer }) => new Uint8Array(buffer.size));
  arrays.forEach((array, i) => padded[i].set(new Uint8Array(array.buffer, array.byteOffset, array.byteLength)));
  return async () => {
    sources.forEach(({ buffer }, i) => device.queue.writeBuffer(buffer, 0, padded[i]));
    const made = await (bindOutputs ? session.run(feeds, fetches) : session.run(feeds));
    const encoder = device.createCommandEncoder();
    results.forEach(({ name, buffer }, i) =>
      encoder.copyBufferToBuffer(made[name].gpuBuffer, 0, staging[i], 0, buffer.size),
    );
    device.queue.submit([encoder.finish()]);
    await Promise.all(staging.map((buffer) => buffer.mapAsync(GPUMapMode.READ)));
    return Object.fromEntries(
      outputs.map(({ name, dtype, shape }, i) => {
        const data = new ARRAYS[dtype](staging[i].getMappedRange(), 0, results[i].count).slice();
        staging[i].unmap();
        return [name, { data, shape, dtype }];
      }),
    );
  };
}
