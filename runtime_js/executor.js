// Runs command lists on the GPU. Submitting a list is apart from reading what it made.
import { Buffers } from "./buffers.js";
import { entry } from "./bundle.js";
import { Commands } from "./commands.js";
import { release, retain, storageBuffer, watched } from "./device.js";
import { faultError } from "./host.js";
import { Readback } from "./readback.js";
import { GpuTensor, Origin, elementCount, fromWords, toWords } from "./tensors.js";
import { hurried } from "./waiting.js";
/** @import { Call, CommandList, Description, Plan, Probe, Range, Step, Submitted } from "./formats.js" */

export class Executor {
  /** @type {Probe | undefined} */
  probe;
  #device;
  #description;

  /** @param {GPUDevice} device @param {Description} description @param {import("./shaders.js").Shaders} shaders */
  constructor(device, description, shaders) {
    this.#device = device;
    this.#description = description;
    this.buffers = new Buffers(device, description);
    this.commands = new Commands(device, description, this.buffers, shaders);
  }

  /**
   * Upload the inputs at once, and submit the list. Once this resolves, another list may start.
   * @param {CommandList} list @param {Call} call @param {boolean} isAwaited Whether the caller waits for the result.
   * @returns {Promise<Submitted>}
   */
  async submit(list, call, isAwaited) {
    const device = this.#device;
    /** @type {unknown[]} An input's error is this run's too. */
    const verdicts = call.inputs.map(({ gpu }) => /** @type {GpuTensor | undefined} */ (gpu)?.origin?.take());
    /** @template T @param {() => T} work */
    const step = (work) => {
      const [result, verdict] = watched(device, "GPU", work);
      verdicts.push(verdict);
      return result;
    };
    /** @type {Map<string, GpuTensor | import("./index.js").Tensor>} */
    const outputs = new Map();
    try {
      /** @type {GPUCommandBuffer[]} */
      const queued = [];
      const plan = step(() => this.#upload(list, call, queued));
      const encoded = plan.encoded.splice(0);
      /** @param {number} batch */
      const enqueue = (batch) => queued.push((!this.probe && encoded[batch]) || this.#encode(plan.batches[batch]));
      const last = plan.batches.length - 1;
      /** @param {number} batch */
      const paces = (batch) => call.signal && plan.longBatches.has(batch);
      let earlier;
      for (let batch = 0; batch < last;) {
        step(() => {
          do (enqueue(batch), device.queue.submit(queued.splice(0)));
          while (++batch < last && encoded[batch] && !paces(batch - 1));
        });
        if (call.signal && paces(batch - 1)) {
          // Stay one submission ahead of the GPU, so that there is something left to abort.
          const waiting = earlier;
          earlier = device.queue.onSubmittedWorkDone().catch(() => {});
          await (waiting && hurried(device, waiting));
          call.signal.throwIfAborted();
        } else if (!encoded[batch]) await null; // lets the browser send it, so the GPU starts while we encode
      }
      const { readback, places } = step(() => {
        enqueue(last);
        const encoder = device.createCommandEncoder();
        const { ranges, places } = this.#collect(plan, call, encoder, outputs);
        // What nobody waits for may outlast the model, so it borrows nothing of the model's.
        const readback = new Readback(device, encoder, ranges, isAwaited ? this.buffers.staging : undefined);
        device.queue.submit([...queued, encoder.finish()]);
        this.buffers.uploads.recycle();
        return { readback, places };
      });

      /** @param {Promise<unknown>} work */
      const wait = (work) => (this.#encodeAhead(plan), isAwaited ? hurried(device, work, plan) : work);
      retain(device);
      const words = readback
        .read(Promise.all(verdicts), wait)
        .then((results) => {
          const status = results.splice(0, plan.checks.length).find(([word]) => word);
          if (status) throw faultError(this.#description, status[0] - 1);
          const read = results.splice(0, plan.reads.length);
          places.forEach(({ name, shape, dtype, wide }, i) =>
            outputs.set(name, fromWords(results[i], shape, dtype, wide)),
          );
          return read;
        })
        .finally(() => release(device));
      if (!isAwaited) {
        const origin = new Origin(words);
        for (const output of outputs.values()) /** @type {GpuTensor} */ (output).origin = origin;
      }
      return { outputs, words };
    } catch (error) {
      disposeAll(outputs);
      throw error;
    }
  }

  /** @param {CommandList} list @param {Call} call @param {GPUCommandBuffer[]} queued */
  #upload(list, call, queued) {
    this.buffers.reserve(list);
    const plan = this.commands.plan(list.commands);
    this.buffers.writeUniforms(list.uniforms);
    /** @type {GPUCommandEncoder | undefined} */
    let copies;
    const encoder = () => (copies ??= this.#device.createCommandEncoder());
    const parts = [];
    for (const [index, buffer, offset] of plan.inputs) {
      const input = entry(call.inputs, index);
      const bytes = (input.wide ? 8 : 4) * elementCount(input.shape);
      if (!bytes) continue;
      const target = this.buffers.get(buffer);
      const source = /** @type {GpuTensor | undefined} */ (input.gpu)?.bufferOn(this.#device, input.where);
      if (source) encoder().copyBufferToBuffer(source, 0, target, offset, bytes);
      else parts.push({ target, offset, data: toWords(input.data ?? [], input) });
    }
    this.buffers.uploads.write(encoder, parts, plan.uses > 1);
    if (copies) queued.push(copies.finish());
    return plan;
  }

  /**
   * Copy out the outputs that stay on the GPU, and list what comes back: status words, reads, other outputs.
   * @param {Plan} plan @param {Call} call @param {GPUCommandEncoder} encoder @param {Map<string, unknown>} outputs
   */
  #collect(plan, call, encoder, outputs) {
    /** @param {number[]} operands @returns {Range} */
    const range = ([buffer, offset, bytes = 4]) => ({ buffer: bytes ? this.buffers.get(buffer) : null, offset, bytes });
    const ranges = [...plan.checks, ...plan.reads].map(range);
    const places = [];
    for (const [index, buffer, offset, ...shape] of plan.outputs) {
      const wanted = call.outputs[index];
      const bytes = 4 * elementCount(shape);
      if (wanted?.wide) shape.pop(); // its two words
      if (wanted?.keep) {
        const copy = storageBuffer(this.#device, bytes);
        outputs.set(wanted.name, new GpuTensor(this.#device, copy, shape, wanted.dtype, wanted.wide));
        if (bytes) encoder.copyBufferToBuffer(this.buffers.get(buffer), offset, copy, 0, bytes);
      } else if (wanted) {
        places.push({ ...wanted, shape });
        ranges.push(range([buffer, offset, bytes]));
      }
    }
    // Only a read tells that the work is done and the device is alive. A kept output's will come later.
    if (!outputs.size && !ranges.some(({ bytes }) => bytes)) {
      ranges.push({ buffer: this.buffers.uniforms, offset: 0, bytes: 4 });
    }
    return { ranges, places };
  }

  /** A list that came twice will likely come again, so encode it while the GPU works. @param {Plan} plan */
  #encodeAhead(plan) {
    if (plan.uses < 2 || plan.encoded.length || this.probe || !this.commands.isCurrent(plan)) return;
    try {
      watched(this.#device, "GPU", () => plan.encoded.push(...plan.batches.map((steps) => this.#encode(steps))));
    } catch {
      // The device is lost, which the run reports. A command buffer that is invalid is refused when it is submitted.
    }
  }

  /** @param {Step[]} steps */
  #encode(steps) {
    const encoder = this.#device.createCommandEncoder();
    let pass;
    for (const step of steps) {
      if (typeof step === "function" || this.probe?.isPerDispatch) pass = void pass?.end();
      if (typeof step === "function") step(encoder);
      else {
        pass ??= encoder.beginComputePass(this.probe?.pass(step));
        pass.setPipeline(step.pipeline);
        pass.setBindGroup(0, step.group, step.offsets);
        pass.dispatchWorkgroups(step.x, step.y, step.z);
      }
    }
    pass?.end();
    return encoder.finish();
  }
}

/** @param {Map<string, unknown>} outputs */
export function disposeAll(outputs) {
  for (const output of outputs.values()) if (output instanceof GpuTensor) output.dispose();
}
