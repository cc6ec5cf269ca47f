// Runs and times a loaded function with any offers, on the model's own buffers. It leaves the state as it was.
import { firstPage, kindOf } from "./bundle.js";
import { MOST_TURNS, Stopwatch } from "./calibration-timing.js";
import { DISPATCH, READ, shadersOf, splitCommands } from "./commands.js";
import { IN_DENO, checkAlive, withErrorScopes } from "./device.js";
import { untilAborted } from "./errors.js";
import { Checkpoints } from "./generation-checkpoints.js";
import { hurried } from "./waiting.js";
/** @import { Call, CommandList, Dispatch, Parts, State } from "./formats.js" */

/** @typedef {Map<string, import("./index.js").Tensor>} Outputs */
/** @typedef {{ uniforms: Uint8Array<ArrayBuffer>, launches: number[][][], count: number }} Work One kernel's: the operands of each launch's dispatches in the first list that has any, and its launches in all. */
/** @typedef {{ shaders: Set<number>, sizes: number[], bytes: number, work: Map<number, Work> }} Plan What a run does with some offers. `bytes` are its activations and all functions' derived buffers. */

const BALANCED_BYTES = 256e6; // beyond the lean plan
const MOST_LISTS = 64; // of a long loop
const LEAST_WAITS = 4; // for an idle GPU
const HOPELESS = 3; // times slower
// A launch this long could meet a watchdog if a variant were many times slower, so a part of that one is timed first.
const LONG_MS = 100;
const PARTS = 8;

export class Trials {
  compilesInTurn = IN_DENO;
  /** Whether the model's buffers and host program have been touched. */
  hasBegun = false;
  /** The last whole run's time. */
  runMs = 0;
  stopwatch = new Stopwatch();
  /** @type {Uint32Array[][]} What the first run read back between its lists. */
  #reads = [];
  #mostBytes = Infinity;
  /** What a memory budget leaves for activations and derived buffers. */
  #room = Infinity;
  /** @type {Map<number, number>} By kernel, how many launches are long enough to time. */
  #repeats = new Map();
  /** @type {Map<string, Plan>} The last few. */
  #plans = new Map();
  /** @type {Checkpoints | undefined} A copy of the state that a run would overwrite. */
  #saved;
  #parts;
  #executor;
  #index;
  #call;
  #state;
  #checkTime;

  /**
   * @param {Parts} parts @param {import("./executor.js").Executor} executor @param {number} index The function's.
   * @param {Call} call @param {State} state @param {AbortSignal} signal
   * @param {() => void} checkTime Throws once the signal is due.
   */
  constructor(parts, executor, index, call, state, signal, checkTime) {
    this.#parts = parts;
    this.#executor = executor;
    this.#index = index;
    this.#call = call;
    this.#state = state;
    this.signal = signal;
    this.#checkTime = checkTime;
    this.kernels = parts.description.kernels ?? [];
  }

  checkGoingOn() {
    this.#checkTime();
    checkAlive(this.#parts.device);
  }

  /** The first run, which shows the way that the others take through branches and loops. @param {number[]} offers */
  async begin(offers) {
    const { host, description, memory, buffers } = this.#parts;
    const copy = new Checkpoints(this.#parts, this.#overwritten());
    this.hasBegun = true;
    memory.lent = copy.bytes;
    if (memory.isLimited) {
      await this.#hold([]);
      const refusal = memory.admit(this.#parts, this.#start(), this.#call);
      if (refusal) throw refusal;
      this.#room = this.#passing(this.#start().sizes) + buffers.spare;
      await this.#prepare(offers);
    }
    if (copy.bytes) await this.#save(copy);
    const outputs = await this.#run(offers, this.#reads);
    const waits = [await this.#wait([]), await this.#wait([]), await this.#wait([])];
    this.stopwatch.leastMs = Math.max(this.stopwatch.leastMs, LEAST_WAITS * Math.min(...waits));
    // Each class keeps to the balanced plan, but a mixture of them need not.
    const { traits } = host.configuration;
    if (!traits[description.traits.indexOf("memory:hungry")]) {
      host.configure({ traits: traits.map((holds, i) => holds && !description.traits[i].startsWith("memory:")) });
      try {
        this.#mostBytes = this.#plan(offers).bytes + BALANCED_BYTES;
      } finally {
        host.configure({ traits });
      }
    }
    return outputs;
  }

  /** Put the state back. */
  end() {
    const { memory, disposal } = this.#parts;
    if (!disposal.aborted) this.#saved?.restore(Infinity);
    this.#saved?.dispose();
    memory.lent = 0;
  }

  /** The buffers in which a run writes over what is still needed. As a rule it only appends. */
  #overwritten() {
    const { description, buffers } = this.#parts;
    const { buffers: own, generation } = description.functions[this.#index];
    const { lengths, carries, stream } = this.#state;
    if (!lengths.some(Boolean)) return [];
    if (!stream && generation) return generation.replaced;
    if (!stream && !carries) return [];
    return [...buffers.slots.keys()].filter(
      (buffer) => kindOf(description, buffer) === "state" && own.includes(firstPage(description, buffer)),
    );
  }

  /** @param {Checkpoints} copy */
  async #save(copy) {
    try {
      await withErrorScopes(this.#parts.device, "GPU", () => copy.save(this.#state.lengths, 0)).errors;
      this.#saved = copy;
    } catch (error) {
      copy.dispose();
      throw error;
    }
  }

  /** It needs no GPU. @param {number[]} offers */
  plan(offers) {
    const key = `${offers}`;
    const plan = this.#plans.get(key) ?? this.#plan(offers);
    this.#plans = new Map([...this.#plans].filter(([other]) => other !== key).slice(-3)).set(key, plan);
    return plan;
  }

  /** @param {number[]} offers */
  #plan(offers) {
    const { host, description } = this.#parts;
    host.configure({ offers });
    const prepares = description.functions.map((_, index) => host.prepare(index));
    const prepare = prepares[this.#index];
    const [lists, reads] = [[this.#start()], [...this.#reads]];
    // Where a long loop pauses without reading depends on the variants.
    for (let [list] = lists; !list.complete && lists.length < MOST_LISTS; lists.push(list)) {
      const words = [...splitCommands(list.commands)].some(([opcode]) => opcode === READ) ? reads.shift() : [];
      if (!words) break;
      list = host.resume(words);
    }
    /** @type {Plan} */
    const plan = {
      shaders: new Set(shadersOf(DISPATCH, prepare.commands)),
      sizes: greatest([prepare, ...lists]),
      bytes: this.#passing(greatest([...prepares, ...lists])),
      work: new Map(),
    };
    for (const { commands, uniforms } of lists) {
      let last;
      for (const [opcode, operands] of splitCommands(commands)) {
        if (opcode !== DISPATCH) continue;
        const [shader, launch] = operands;
        const { kernel } = description.launches[launch];
        const work = plan.work.get(kernel) ?? { uniforms, launches: [], count: 0 };
        plan.work.set(kernel, work);
        plan.shaders.add(shader);
        if (launch !== last) work.count++;
        if (work.uniforms === uniforms) {
          if (launch !== last) work.launches.push([]);
          work.launches[work.launches.length - 1].push(operands);
        }
        last = launch;
      }
    }
    return plan;
  }

  /** Whether a kernel has the same shaders and grids in both. @param {Plan} one @param {Plan} other @param {number} kernel */
  areAlike(one, other, kernel) {
    const [a, b] = [one, other].map(({ work }) =>
      work.get(kernel)?.launches.flatMap((launch) => launch.map((each) => each.slice(0, 5))),
    );
    return `${a}` === `${b}`;
  }

  /** Whether there is memory to keep `plan`, and to try it beside `other`. @param {Plan} plan @param {Plan} other */
  fits(plan, other) {
    const most = Math.max(Math.min(this.#mostBytes, this.#room), other.bytes);
    return plan.bytes <= most && this.#passing(greatest([plan, other])) <= this.#room;
  }

  /** @param {Plan} plan */
  compile(plan) {
    this.checkGoingOn();
    return this.#compile([...plan.shaders]);
  }

  /** @param {number[]} wanted */
  async #compile(wanted) {
    const { shaders } = this.#parts;
    const lacking = wanted.filter((shader) => !shaders.pipelines[shader]);
    await Promise.all(lacking.map((shader) => shaders.fetch(shader, this.signal).then(() => shaders.compile(shader))));
  }

  /** The milliseconds of all of a kernel's launches in a run. @param {Plan} plan @param {number} kernel */
  async cost(plan, kernel) {
    const work = plan.work.get(kernel);
    if (!work) return 0;
    const { ms, repeats } = await this.stopwatch.longEnough((repeats) => this.#time(work, repeats));
    this.#repeats.set(kernel, repeats);
    return (work.count * ms) / repeats;
  }

  /** How many times faster a kernel is in `challenger`. @param {Plan} holder @param {Plan} challenger @param {number} kernel */
  async duel(holder, challenger, kernel) {
    const [old, fresh] = [holder.work.get(kernel), challenger.work.get(kernel)];
    if (!old || !fresh) return 0;
    await this.#hold(greatest([holder, challenger]));
    const { ms, repeats } = await this.stopwatch.longEnough(
      (repeats) => this.#time(old, repeats),
      this.#repeats.get(kernel),
    );
    this.#repeats.set(kernel, repeats);
    // A part shows if it is hopeless, and warms it up. Twice, since a driver may finish compiling at the first use.
    const [few, parts] = [Math.ceil(repeats / 4), ms > LONG_MS * repeats ? PARTS : 1];
    const most = parts > 1 ? ms : (HOPELESS * ms * few) / repeats;
    const isHopeless = async () => (await this.#time(fresh, few, parts)) > most;
    if ((await isHopeless()) && (await isHopeless())) return 0;
    return this.stopwatch.inTurns((work, repeats) => this.#time(work, repeats), [old, fresh], repeats, ms, MOST_TURNS);
  }

  /** On empty buffers, so that nothing is left of an earlier run's results. @param {number[]} offers */
  async runAfresh(offers) {
    await this.#hold([]);
    await this.#prepare(offers);
    return this.#run(offers);
  }

  /** How many times faster a whole run is with `fresh`. @param {number[]} old @param {number[]} fresh @param {number} deadline */
  async race(old, fresh, deadline) {
    await this.#hold(greatest([this.plan(old), this.plan(fresh)]));
    for (const offers of [old, fresh]) await this.#prepare(offers);
    /** @param {number[]} offers @param {number} repeats */
    const time = async (offers, repeats) => {
      let total = 0;
      for (let i = 0; i < repeats; i++) total += (await this.#run(offers), this.runMs);
      return total;
    };
    const { ms, repeats } = await this.stopwatch.longEnough((repeats) => time(old, repeats));
    const turns = Math.min(Math.floor((deadline - performance.now()) / (4 * ms)), MOST_TURNS);
    const gain = await this.stopwatch.inTurns(time, [old, fresh], repeats, ms, turns);
    this.checkGoingOn();
    return gain;
  }

  /** Have exactly these activations and derived buffers. @param {number[]} sizes */
  async #hold(sizes) {
    const { buffers, device } = this.#parts;
    const isLasting = this.#isLasting.bind(this);
    buffers.keepOnly((index) => isLasting(index) || buffers.slots[index].size === 16 * Math.ceil(sizes[index] / 16));
    try {
      await withErrorScopes(device, "GPU", () => buffers.reserve({ ...this.#start(), sizes: Uint32Array.from(sizes) }))
        .errors;
    } catch (error) {
      buffers.keepOnly(isLasting);
      throw error;
    }
  }

  /** @param {number} buffer */
  #isLasting(buffer) {
    return ["weight", "state"].includes(kindOf(this.#parts.description, buffer));
  }

  /** The bytes of activations and derived buffers. @param {Iterable<number>} sizes */
  #passing(sizes) {
    return [...sizes].reduce((sum, size, i) => sum + (this.#isLasting(i) ? 0 : size), 0);
  }

  #start() {
    return this.#parts.host.start(this.#index, this.#call.inputs, this.#state.lengths);
  }

  /** @param {number[]} offers */
  async #prepare(offers) {
    this.#parts.host.configure({ offers });
    const list = this.#parts.host.prepare(this.#index);
    if (list.sizes.some(Boolean)) await this.#submit(list, { inputs: [], outputs: [] });
  }

  /** @param {number[]} offers @param {Uint32Array[][]} [allReads] Gets what is read between the lists. */
  async #run(offers, allReads) {
    const { host } = this.#parts;
    if (host.configuration.offers !== offers) host.configure({ offers });
    let list = this.#start();
    await untilAborted(this.#compile(this.#executor.recordings.lacking(list.commands)), this.signal);
    this.#saved?.restore(Infinity);
    const start = performance.now();
    for (;;) {
      const { outputs, reads } = await this.#submit(list, this.#call);
      this.runMs = performance.now() - start;
      if (list.complete) return /** @type {Outputs} */ (outputs);
      if (allReads && reads.length && allReads.length < MOST_LISTS) allReads.push(reads);
      list = host.resume(reads);
    }
  }

  /** @param {CommandList} list @param {Call} call */
  async #submit(list, call) {
    this.checkGoingOn();
    await untilAborted(this.#compile(this.#executor.recordings.lacking(list.commands)), this.signal);
    const { memory, buffers } = this.#parts;
    const refusal = memory.isLimited && memory.admit(this.#parts, list, call);
    if (refusal) throw refusal;
    if (this.#state.lengths.length) await buffers.reserveStates(list); // a lack of memory must not cost a cache
    const { outputs, words } = await this.#executor.submit(list, { ...call, signal: this.signal });
    return { outputs, reads: await words };
  }

  /**
   * The milliseconds of so many launches, on what a run has left in the buffers. It goes through the kernel's own in
   * turn, as each has other weights. @param {Work} work @param {number} repeats @param {number} [parts] Do only one of so many.
   */
  async #time({ uniforms, launches }, repeats, parts = 1) {
    this.checkGoingOn();
    const { device, buffers } = this.#parts;
    const { result: commands, errors } = withErrorScopes(device, "GPU", () => {
      buffers.writeUniforms(uniforms);
      const distinct = launches.slice(0, repeats);
      const words = distinct.flat().flatMap((operands) => [DISPATCH + 256 * operands.length, ...operands]);
      const steps = /** @type {Dispatch[]} */ (this.#executor.recordings.get(Uint32Array.from(words)).batches.flat());
      const each = distinct.map(({ length }) => steps.splice(0, length));
      const all = Array.from({ length: repeats }, (_, i) => each[i % each.length]).flat();
      return (repeats > 1 ? [all] : all.map((step) => [step])).map((batch) => encode(device, batch, parts));
    });
    await hurried(device, errors); // so the browser has taken in the commands
    return this.#wait(commands);
  }

  /** The milliseconds until the GPU has done these. @param {GPUCommandBuffer[]} commands */
  async #wait(commands) {
    const { device } = this.#parts;
    const start = performance.now();
    const submitted = withErrorScopes(device, "GPU", () => commands.forEach((each) => device.queue.submit([each])));
    await hurried(device, Promise.all([device.queue.onSubmittedWorkDone(), submitted.errors]));
    return performance.now() - start;
  }
}

/** @param {GPUDevice} device @param {Dispatch[]} steps @param {number} parts */
function encode(device, steps, parts) {
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  for (const { pipeline, group, offsets, x, y, z } of steps) {
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, group, offsets);
    pass.dispatchWorkgroups(Math.ceil(x / parts), y, z);
  }
  pass.end();
  return encoder.finish();
}

/** Each buffer's greatest size. @param {{ sizes: ArrayLike<number> }[]} lists */
function greatest(lists) {
  const length = Math.max(...lists.map(({ sizes }) => sizes.length));
  return Array.from({ length }, (_, index) => Math.max(...lists.map(({ sizes }) => sizes[index] ?? 0)));
}
