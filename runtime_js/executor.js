// Runs command lists on the GPU.
import { Buffers } from "./buffers.js";
import { entry } from "./bundle.js";
import { Commands } from "./commands.js";
import { mapped, storageBuffer, watched } from "./device.js";
import { faultError } from "./host.js";
import { GpuTensor, elementCount, fromWords, toWords } from "./tensors.js";
/** @import { Call, CommandList, Description, Plan, Step } from "./formats.js" */

export class Executor {
  #device;
  #description;

  /** @param {GPUDevice} device @param {Description} description */
  constructor(device, description) {
    this.#device = device;
    this.#description = description;
    this.buffers = new Buffers(device, description);
    this.commands = new Commands(device, description, this.buffers);
  }

  /**
   * Run a list, and give its outputs and the words that it read. From `onSubmitted` on, another list may start.
   * @param {CommandList} list @param {Call} call @param {() => void} [onSubmitted]
   */
  async execute(list, call, onSubmitted) {
    const device = this.#device;
    /** @type {Promise<void>[]} */
    const verdicts = [];
    /** @template T @param {() => T} work */
    const step = (work) => {
      const [result, verdict] = watched(device, "GPU", work);
      verdicts.push(verdict);
      return result;
    };
    /** @type {Map<string, GpuTensor | import("./index.js").Tensor>} */
    const outputs = new Map();
    /** @type {GPUBuffer | undefined} */
    let staging;
    try {
      let encoder = device.createCommandEncoder();
      const submit = () => {
        device.queue.submit([encoder.finish()]);
        encoder = device.createCommandEncoder();
      };
      const plan = step(() => this.#begin(list, call, encoder));
      let earlier;
      for (const steps of plan.submissions.slice(0, -1)) {
        step(() => (encode(encoder, steps), submit()));
        if (call.signal) {
          // Stay one submission ahead of the GPU, so that there is something left to abort.
          const waiting = earlier;
          earlier = device.queue.onSubmittedWorkDone().catch(() => {});
          await waiting;
          call.signal.throwIfAborted();
        }
      }
      const { size, places, target } = step(() => {
        encode(encoder, plan.submissions[plan.submissions.length - 1]);
        const { ranges, ...rest } = this.#collect(plan, call, encoder, outputs);
        const target = (staging = this.buffers.borrow(rest.size));
        for (const [buffer, from, bytes, to] of ranges) {
          encoder.copyBufferToBuffer(buffer, from, target, to, bytes);
        }
        device.queue.submit([encoder.finish()]);
        return { ...rest, target };
      });
      onSubmitted?.();

      const memory = await mapped(device, target, size, Promise.all(verdicts));
      const readWords = plan.reads.reduce((sum, [, , bytes]) => sum + bytes / 4, 0);
      const words = new Uint32Array(memory, 0, plan.checks.length + readWords).slice();
      const status = words.subarray(0, plan.checks.length).find(Boolean);
      if (status) throw faultError(this.#description, status - 1);
      for (const { name, offset, shape, dtype, wide } of places)
        outputs.set(name, fromWords(memory, offset, shape, dtype, wide));
      this.buffers.giveBack(target, true);
      return { outputs, words: words.subarray(plan.checks.length) };
    } catch (error) {
      if (staging) this.buffers.giveBack(staging, false);
      disposeAll(outputs);
      throw error;
    }
  }

  /** @param {CommandList} list @param {Call} call @param {GPUCommandEncoder} encoder */
  #begin(list, call, encoder) {
    const { queue } = this.#device;
    this.buffers.reserve(list);
    const plan = this.commands.plan(list.commands);
    if (list.uniforms.length) queue.writeBuffer(this.buffers.uniforms, 0, list.uniforms);
    for (const [index, buffer, offset] of plan.inputs) {
      const input = entry(call.inputs, index);
      const bytes = (input.wide ? 8 : 4) * elementCount(input.shape);
      if (!bytes) continue;
      const target = this.buffers.get(buffer);
      const source = /** @type {GpuTensor | undefined} */ (input.gpu)?.bufferOn(this.#device, input.where);
      if (source) encoder.copyBufferToBuffer(source, 0, target, offset, bytes);
      else queue.writeBuffer(target, offset, toWords(input.data ?? [], input));
    }
    return plan;
  }

  /**
   * Copy out the outputs that stay on the GPU, and lay out one staging buffer: status words, reads, other outputs.
   * @param {Plan} plan @param {Call} call @param {GPUCommandEncoder} encoder @param {Map<string, unknown>} outputs
   */
  #collect(plan, call, encoder, outputs) {
    /** @type {[GPUBuffer, number, number, number][]} */
    const ranges = [];
    const places = [];
    let size = 0;
    const stage = (/** @type {number[]} */ [buffer, offset, bytes = 4]) => {
      if (bytes) ranges.push([this.buffers.get(buffer), offset, bytes, size]);
      size += bytes;
    };
    [...plan.checks, ...plan.reads].forEach(stage);
    for (const [index, buffer, offset, ...shape] of plan.outputs) {
      const wanted = call.outputs[index];
      const bytes = 4 * elementCount(shape);
      if (wanted?.wide) shape.pop(); // its two words
      if (wanted?.keep) {
        const copy = storageBuffer(this.#device, bytes);
        outputs.set(wanted.name, new GpuTensor(this.#device, copy, shape, wanted.dtype, wanted.wide));
        if (bytes) encoder.copyBufferToBuffer(this.buffers.get(buffer), offset, copy, 0, bytes);
      } else if (wanted) {
        places.push({ ...wanted, shape, offset: size });
        stage([buffer, offset, bytes]);
      }
    }
    // Only a read tells that the work is done and the device is alive, so there is always one.
    if (!size) ranges.push([this.buffers.uniforms, 0, (size = 4), 0]);
    return { ranges, places, size };
  }
}

/** @param {Map<string, unknown>} outputs */
export function disposeAll(outputs) {
  for (const output of outputs.values()) if (output instanceof GpuTensor) output.dispose();
}

/** @param {GPUCommandEncoder} encoder @param {Step[]} steps */
function encode(encoder, steps) {
  let pass;
  for (const step of steps) {
    if (typeof step === "function") {
      pass?.end();
      pass = undefined;
      step(encoder);
    } else {
      pass ??= encoder.beginComputePass();
      pass.setPipeline(step.pipeline);
      pass.setBindGroup(0, step.group, step.offsets);
      pass.dispatchWorkgroups(step.x, step.y, step.z);
    }
  }
  pass?.end();
}
