// A loaded model. One call at a time has the host program and the buffers; the others wait.
import { firstPage } from "./bundle.js";
import { release, retain } from "./device.js";
import { DeviceError, InputError, damaged, find, untilAborted } from "./errors.js";
import { Executor, disposeAll } from "./executor.js";
import { firstRun, loadFunctions } from "./loading.js";
import { MEMORY_PLANS } from "./memory.js";
import { Shaders } from "./shaders.js";
import { checkInputs, chooseOutputs, keepInputs } from "./tensors.js";
import { hurried } from "./waiting.js";
/** @import { Files } from "./files.js" */
/** @import { Borrower, Call, CommandList, Configuration, Description, LoadRequest, Probe, State } from "./formats.js" */
/** @import { Host } from "./host.js" */
/** @import { Memory } from "./memory.js" */
/** @import { RunOptions } from "./types.js" */

// Each run that the GPU has not reached yet holds memory.
const MOST_RUNS_AHEAD = 64;

export class Model {
  /** @type {Map<number, State>} The loaded functions. */
  #loaded = new Map();
  /** @type {Set<number>} Those of them that have the shaders and derived buffers of the present configuration. */
  #prepared = new Set();
  /** @type {Promise<unknown> | undefined} */
  #lastTurn;
  /** @type {Set<Promise<unknown>>} The runs that have returned and that the GPU has not finished, oldest first. */
  #ahead = new Set();
  #life = new AbortController();
  #parts;
  #executor;

  /** @param {Files} files @param {Description} description @param {GPUDevice} device @param {Host} host @param {Memory} memory */
  constructor(files, description, device, host, memory) {
    retain(device);
    this.device = device;
    this.functions = Object.fromEntries(description.functions.map((entry) => [entry.name, structuredClone(entry)]));
    const shaders = new Shaders(files, device, description);
    const { buffers } = (this.#executor = new Executor(device, description, shaders));
    this.#parts = { files, description, device, host, shaders, buffers, memory, disposal: this.#life.signal };
  }

  /** For profiles. @param {Model} model @param {Probe | undefined} probe */
  static watch(model, probe) {
    model.#executor.probe = probe;
  }

  /** @param {Model} model @param {Borrower} work */
  static lend(model, work) {
    return model.#inTurn(() => work(model.#parts, model.#executor, model.#loaded, model.#reconfigure.bind(model)));
  }

  /** @param {Record<string, unknown>} inputs @param {RunOptions} [options] @param {(state: State) => number[]} [begin] For generate.js, the lengths to run with. */
  async run(inputs, options = {}, begin) {
    const { signal } = options;
    const index = this.#indexOf(options.function);
    const signature = this.#parts.description.functions[index];
    const { names, outputs, staysOnGpu } = chooseOutputs(signature, options);
    const { host, memory, description } = this.#parts;
    // A value that outgrows float16 starts the run again in float32, so the run keeps its inputs and is waited for.
    const overflow = description.traits.indexOf(`overflow:${signature.name}`);
    const mayOverflow = host.configuration.traits[overflow] === false;
    /** @type {Call} */
    const call = {
      inputs: checkInputs(signature, inputs, options.seed),
      outputs,
      staysOnGpu: staysOnGpu && !mayOverflow,
      signal,
    };
    const throughHost = call.inputs.filter(
      ({ gpu, wide }, i) =>
        gpu && (signature.inputs[i].values || !gpu.wide !== !wide || Reflect.get(gpu, "device") !== this.device),
    );
    if (this.#lastTurn || !this.#prepared.has(index) || throughHost.length || mayOverflow) keepInputs(call);

    /** @param {() => void} endTurn */
    const attempt = async (endTurn) => {
      signal?.throwIfAborted();
      for (const input of throughHost) Object.assign(input, await input.gpu?.read(), { gpu: undefined });
      if (!this.#prepared.has(index)) await this.#load([index], { signal, call, plan: memory.plan });
      const state = /** @type {State} */ (this.#loaded.get(index));
      if (state.lost) throw state.lost;
      if (state.lengths.length) call.state = state;
      const lengths = begin?.(state) ?? state.lengths;
      // The next run of a function with state starts from the lengths that this one leaves, and under a budget, from
      // the memory.
      const onSubmitted = call.state || memory.isLimited ? undefined : () => ((call.mayRestart = false), endTurn());
      /** @type {Map<string, unknown>} */
      let results;
      // A run only appends to its caches, so it can start again: first with what was idle freed, then a plan lower.
      // It also does once a variant has given way, which leaves the function unprepared.
      for (let tries = 0; ; tries = 1) {
        try {
          results = await this.#execute(host.start(index, call.inputs, lengths), call, onSubmitted);
          break;
        } catch (error) {
          const isShort = memory.isShort(error);
          if (call.hasReplaced) lose(state, /** @type {Error} */ (error));
          if (state.lost || !call.mayRestart || (isShort ? tries > memory.plan : this.#prepared.has(index)))
            throw error;
          this.#sweep();
          await this.#load([index], { signal, call, plan: memory.plan - (isShort ? tries : 0) });
        }
      }
      if (!names.every((name) => results.has(name))) throw damaged("model.wasm", "its outputs are not model.json's");
      return Object.fromEntries(names.map((name) => [name, results.get(name)]));
    };
    return this.#inTurn(attempt).catch((error) => {
      if (!mayOverflow || !error?.isOverflow) throw error;
      console.warn(error.message);
      return this.#inTurn((endTurn) => {
        host.configure({ traits: host.configuration.traits.with(overflow, true) });
        return attempt(endTurn);
      });
    });
  }

  memory() {
    return this.#parts.buffers.sizes();
  }

  get memoryPlan() {
    return MEMORY_PLANS[this.#parts.memory.plan];
  }

  /** @param {string} [name] */
  async reset(name) {
    const only = name === undefined ? undefined : this.#indexOf(name);
    await this.#inTurn(async () => {
      for (const index of this.#loaded.keys()) if (index === (only ?? index)) this.#startEmpty(index);
    });
  }

  /** @param {string | readonly string[]} names @param {LoadRequest} [options] */
  async loadFunction(names, options = {}) {
    const indices = [names].flat().map((name) => this.#indexOf(name));
    await this.#inTurn(() => this.#load(indices, { allShaders: true, ...options }));
  }

  /** @param {string} name */
  async releaseFunction(name) {
    const index = this.#indexOf(name);
    await this.#inTurn(async () => {
      this.#prepared.delete(index);
      if (this.#loaded.delete(index)) this.#sweep();
    });
  }

  dispose() {
    if (this.#life.signal.aborted) return;
    this.#life.abort(new DeviceError("model", "it has been disposed of", "load it again"));
    this.#parts.buffers.dispose();
    release(this.device);
  }

  /** With no name, that of the only function or of `main`. @param {string} [name] */
  #indexOf(name) {
    const { functions } = this.#parts.description;
    return find("function", functions, name ?? (functions.length === 1 ? functions[0].name : "main"));
  }

  /** @param {number} index */
  #startEmpty(index) {
    const { name, states, carries } = this.#parts.description.functions[index];
    this.#loaded.set(index, { name, carries, lengths: states.map(() => 0) });
  }

  /** Call `work` after all earlier calls, or at once if there are none. @template T @param {(endTurn: () => void) => Promise<T>} work */
  async #inTurn(work) {
    const earlier = this.#lastTurn;
    let endTurn = () => {};
    const turn = new Promise((resolve) => {
      endTurn = () => resolve(this.#lastTurn === turn && (this.#lastTurn = undefined));
    });
    this.#lastTurn = turn;
    try {
      if (earlier) await earlier;
      this.#life.signal.throwIfAborted();
      return await work(endTurn);
    } finally {
      endTurn();
      if (this.#life.signal.aborted) this.#parts.buffers.dispose();
      this.#life.signal.throwIfAborted();
    }
  }

  /** Run a first list and all that follow it. @param {CommandList} list @param {Call} call @param {() => void} [onSubmitted] Called once the GPU has the last. */
  async #execute(list, call, onSubmitted) {
    const { state, signal } = call;
    const { buffers, memory } = this.#parts;
    for (;;) {
      const lacking = this.#executor.recordings.lacking(list.commands);
      // A new list may need new staging buffers too.
      const grows = buffers.lacks(list) || !(call.staysOnGpu || this.#executor.recordings.known(list.commands));
      const refusal = memory.isLimited && memory.admit(this.#parts, list, call);
      if (!list.resumed && (lacking.length || grows || refusal || (memory.isLimited && !list.complete)))
        keepInputs(call);
      if (refusal) throw refusal;
      if (lacking.length) {
        // Those that only large tensors need have not been fetched either.
        const { shaders } = this.#parts;
        const ready = lacking.map((shader) =>
          shaders.fetch(shader, this.#life.signal).then(() => shaders.compile(shader)),
        );
        await untilAborted(Promise.all(ready), signal).catch((error) => (this.#giveWay(), Promise.reject(error)));
      }
      if (grows && state) await buffers.reserveStates(list);
      if (state?.carries) call.hasReplaced = true;
      const { outputs, words, isAwaited, objections } = await this.#parts.host.timed(list, () =>
        this.#executor.submit(list, call),
      );
      words.catch((error) => this.#recoverFrom(error, state));
      try {
        // No other run may use new buffers until they are granted.
        if (grows) await Promise.all(objections).catch(() => words);
        if (list.complete) onSubmitted?.();
        const reads = await (isAwaited ? words : this.#runAhead(words, signal));
        signal?.throwIfAborted();
        this.#life.signal.throwIfAborted();
        if (list.complete) {
          if (memory.isLimited) memory.count(outputs);
          if (state) advance(state, list, isAwaited ? undefined : words);
          return outputs;
        }
        list = this.#parts.host.resume(reads ?? []);
      } catch (error) {
        disposeAll(outputs);
        throw error;
      }
    }
  }

  /** Leave a run to the GPU, and wait only if too many are ahead of it. @param {Promise<unknown>} outcome @param {AbortSignal} [signal] */
  async #runAhead(outcome, signal) {
    /** @type {Promise<unknown>} */
    const ended = outcome.catch(() => {}).then(() => this.#ahead.delete(ended));
    const due = [...this.#ahead].at(signal ? -1 : -MOST_RUNS_AHEAD); // what is queued can no longer be aborted
    this.#ahead.add(ended);
    if (due) await hurried(this.device, due);
  }

  /** A buffer whose allocation failed stays invalid, so start afresh. @param {unknown} error @param {State} [state] */
  #recoverFrom(error, state) {
    if (!(error instanceof DeviceError)) return;
    const { memory } = this.#parts;
    if (!memory.isShort(error) && state) lose(state, error);
    this.#inTurn(async () => {
      if (memory.plan > memory.best) this.#prepared.clear();
      this.#sweep();
    }).catch(() => {});
  }

  /** Within a turn, replace the variants whose shaders did not compile. Says whether there were any. */
  #giveWay() {
    const { shaders, host } = this.#parts;
    return shaders.failed.splice(0).filter((shader) => host.refuse(shader)).length && (this.#prepared.clear(), true);
  }

  /** Free the activations, and all that no loaded function needs. */
  #sweep() {
    const { description, host } = this.#parts;
    const needed = new Set(
      [...this.#loaded].flatMap(([index, { lost }]) =>
        description.functions[index].buffers.filter((buffer) => {
          const { kind } = description.buffers[buffer];
          return kind === "derived" ? host.prepare(index).sizes[buffer] : !lost || kind !== "state";
        }),
      ),
    );
    this.#parts.buffers.keepOnly((buffer) => needed.has(firstPage(description, buffer)));
  }

  /**
   * Change traits or offers, within a turn. Weights and states stay, and a run under way must start again.
   * If this fails, the change holds, and each function's next run prepares it.
   * @param {Partial<Configuration>} change @param {LoadRequest} [request]
   */
  async #reconfigure(change, request = {}) {
    this.#parts.host.configure(change);
    this.#prepared.clear();
    this.#sweep();
    await this.#load([...this.#loaded.keys()], request);
  }

  /** Choose a memory plan, load functions, then derive what their kernels need. @param {number[]} indices @param {LoadRequest} request */
  async #load(indices, request) {
    const { memory } = this.#parts;
    const { call, plan } = request;
    const all = [...this.#loaded.keys(), ...indices];
    const runs = () =>
      (call ? indices : all).map((index) => firstRun(this.#parts, index, call, call && this.#loaded.get(index)));
    const isNew = memory.choose(this.#parts, all, runs, plan);
    if (isNew) this.#prepared.clear();
    if (isNew || memory.isLimited) this.#sweep();
    try {
      await loadFunctions(this.#parts, indices, request);
      while (this.#giveWay()) await loadFunctions(this.#parts, indices, { ...request, onProgress: undefined });
      for (const index of indices) {
        if (this.#prepared.has(index)) continue;
        const list = this.#parts.host.prepare(index);
        if (list.sizes.some(Boolean)) await this.#execute(list, { inputs: [], outputs: [], signal: request.signal });
        if (!this.#loaded.has(index)) this.#startEmpty(index);
        this.#prepared.add(index);
      }
    } catch (error) {
      this.#sweep();
      if (!memory.isShort(error) || memory.plan <= memory.best) throw error;
      await this.#load(indices, request);
    }
  }
}

/** Have a model to oneself for a turn. It asks its own class, since two bundles bring two copies. @param {object} model @param {Borrower} work */
export function lend(model, work) {
  return /** @type {typeof Model} */ (model.constructor).lend(/** @type {Model} */ (model), work);
}

/**
 * Count a run's additions to the caches. If its `outcome` is still open, later runs will fail with it.
 * @param {State} state @param {CommandList} last @param {Promise<unknown>} [outcome]
 */
function advance(state, last, outcome) {
  state.lengths = [...last.values];
  state.lastRun = outcome?.catch((error) => Promise.reject(lose(state, error)));
  state.lastRun?.catch(() => {});
}

/** The error of every later run, until a reset. @param {State} state @param {Error} error */
export function lose(state, error) {
  const Kind = error instanceof InputError ? InputError : DeviceError;
  const reason = `its state was lost when a run failed: ${error.message}`;
  return (state.lost ??= new Kind(`function '${state.name}'`, reason, "call reset()"));
}
