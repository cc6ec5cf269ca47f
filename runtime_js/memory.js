// Chooses a memory plan, and holds a model to its budget. docs/devices.md has the rules.
import { kindOf } from "./bundle.js";
import { OUTPUT, READ } from "./commands.js";
import { DeviceError, InputError } from "./errors.js";
import { GpuTensor, elementCount } from "./tensors.js";
/** @import { Call, CommandList, Parts, Transfers } from "./formats.js" */

export const MEMORY_PLANS = /** @type {const} */ (["lean", "balanced", "hungry"]);
const WEIGHT_STAGING_BYTES = 8 << 20;
// For status words on their way back, and for padding.
const SLACK_BYTES = 1024;

export class Memory {
  /** @type {Set<GPUBuffer>} Those of the kept outputs, under a budget. */
  #kept = new Set();
  /** The bytes that weights may pass through on their way to the GPU. */
  staging = WEIGHT_STAGING_BYTES;
  /** The bytes of calibrate.js's own buffers. */
  lent = 0;

  /** @param {number} [budget] */
  constructor(budget) {
    if (budget !== undefined && !(typeof budget === "number" && budget >= 0))
      throw new InputError("memoryBudget", `${budget} is not a number of bytes`, "give one such as 2e9, or Infinity");
    this.budget = budget ?? Infinity;
    this.isLimited = this.budget < Infinity;
    // `build` holds the balanced plan to what a load with no budget may take.
    this.plan = this.best = budget === undefined ? 1 : 2;
  }

  /** Whether less memory would mend it. A GPU that ran out gets the lean plan from then on. @param {any} error */
  isShort(error) {
    if (error?.isOutOfMemory) this.best = 0;
    return error?.isOutOfMemory || error?.isOverBudget;
  }

  /** Kept outputs count until they are disposed of. @param {Map<string, unknown>} outputs */
  count(outputs) {
    for (const output of outputs.values()) {
      if (output instanceof GpuTensor) output.countedIn = this.#kept.add(output.buffer);
    }
  }

  /**
   * Configure the host program for the fastest plan up to `plan` that fits, or else refuse and change nothing.
   * Returns whether the plan is new.
   * @param {Parts} parts @param {number[]} functions All that will be loaded.
   * @param {() => [CommandList?, Transfers?][]} runs Each must fit on its own.
   */
  choose({ description, host, buffers }, functions, runs, plan = this.best) {
    const before = this.plan;
    /** @param {number} plan */
    const take = (plan) => {
      if (plan === this.plan) return;
      const traits = description.traits.map((trait, i) => {
        const least = MEMORY_PLANS.findIndex((name) => trait === `memory:${name}`);
        return least < 0 ? host.configuration.traits[i] : least <= plan;
      });
      host.configure({ traits });
      this.plan = plan;
    };
    for (plan = Math.min(plan, this.best); take(plan), this.isLimited; plan--) {
      const held = buffers.slots.map(({ size }, i) => (kindOf(description, i) === "state" ? size : 0));
      let weights = 0;
      for (const index of functions) {
        for (const i of description.functions[index].buffers) {
          const { bytes = 0 } = description.buffers[i];
          if (!held[i]) weights += bytes;
          held[i] = Math.max(held[i] ?? 0, host.prepare(index).sizes[i] ?? 0, Math.ceil(bytes / 16) * 16);
        }
      }
      this.staging = Math.min(Math.ceil(weights / 256) * 16, WEIGHT_STAGING_BYTES);
      const needed = Math.max(
        this.#bytesFor(description, held) + this.staging,
        ...runs().map((run) => this.#bytesFor(description, held, ...run)),
      );
      if (needed <= this.budget) break;
      if (plan) continue;
      take(before);
      throw this.#refusal(needed);
    }
    return plan !== before;
  }

  /** Make room for a list, or return the refusal if it would pass the budget. @param {Parts} parts @param {CommandList} list @param {Call} call */
  admit({ description, buffers }, list, call) {
    const held = buffers.slots.map(({ size }) => size);
    const needed = this.#bytesFor(description, held, list, call);
    if (needed > this.budget) return Object.assign(this.#refusal(needed), { isOverBudget: true });
    buffers.spare = this.budget - needed;
    for (const { size } of [...buffers.staging.all, ...buffers.uploads.all].flat()) buffers.spare -= size;
    if (buffers.spare < 0) buffers.freeTransfers();
  }

  /**
   * The peak while a list runs.
   * @param {Parts["description"]} description @param {number[]} held @param {CommandList} [list] @param {Transfers} [call]
   */
  #bytesFor(description, held, list, call) {
    let total = Math.max(description.uniformBytes, list?.uniforms.length ?? 0) + SLACK_BYTES + this.lent;
    // One at a time, a replaced buffer is copied or a kept output is read.
    let brief = 0;
    held.forEach((size) => (total += size));
    for (const { size } of this.#kept) [total, brief] = [total + size, Math.max(brief, size)];
    if (!list || !call) return total + brief;
    list.sizes.forEach((size, i) => {
      const old = held[i] ?? 0;
      if (size <= old) return;
      total += size - old;
      if (list.resumed || kindOf(description, i) === "state") brief = Math.max(brief, old);
    });
    for (const { gpu, wide, shape } of call.inputs) if (!gpu) total += (wide ? 8 : 4) * elementCount(shape);
    const words = list.commands;
    for (let at = 0, next; at < words.length; at = next) {
      next = at + 1 + (words[at] >>> 8);
      if ((words[at] & 255) === READ) total += words[at + 3];
      if ((words[at] & 255) !== OUTPUT || (call.outputs && !call.outputs[words[at + 1]])) continue;
      const size = 4 * elementCount([...words.subarray(at + 4, next)]) + 16;
      total += size;
      if (call.outputs?.[words[at + 1]]?.keep) brief = Math.max(brief, size);
    }
    return total + brief;
  }

  /** @param {number} needed */
  #refusal(needed) {
    const reason = `the model needs ${needed} bytes on the GPU, and the budget is ${this.budget}`;
    return new DeviceError("memoryBudget", reason, "raise it, use smaller inputs, or free functions or kept outputs");
  }
}
