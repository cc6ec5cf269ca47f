// Times one runtime at a time, as device.py asks.
import { formatTime, showStatus } from "./dom.js";
import { openPeer } from "./peer.js";
import { profileDispatches, splitTime, withTimestamps } from "./profile.js";
import { packTensors, unpackTensors } from "./tensors.js";
/** @import { Model, Tensor } from "../../../../runtime_js/index.js" */
/** @import { Packed } from "./tensors.js" */
/** @import { Subject } from "./profile.js" */

/** @typedef {Record<string, Tensor>} Outputs */
/** @typedef {{ step: () => Promise<Outputs>, before?: () => Promise<void>, close: () => unknown }} Contender */

/** For `load`: the adapter gives no name, so a bundle starts from its modest class. */
const withoutVendor = {
  /** @param {GPURequestAdapterOptions} options */
  async requestAdapter(options) {
    const adapter = await navigator.gpu.requestAdapter(options);
    return adapter && Object.defineProperty(adapter, "info", { value: {} });
  },
};

export class Bench {
  /** @type {Contender | undefined} */
  #contender;
  /** @type {Subject | undefined} */
  #ours;
  /** @type {Outputs} */
  #outputs = {};
  /** @type {Record<string, Contender | undefined>} Those that stay open until the tab closes, to take turns. */
  #aside = {};

  /**
   * The milliseconds to the first result, which begin before the runtime is fetched.
   * @param {{ folder: string, name: string, inputs: Packed[], profiled: boolean, budget: string, anonymous?: boolean }} request
   */
  startOurs({ folder, name, inputs: packed, profiled, budget, anonymous }) {
    const inputs = unpackTensors(packed);
    return this.#start(async () => {
      const runtime = new URL(`${folder}runtime/`, location.href).href;
      const { load } = await import(`${runtime}index.js`);
      const gpu = profiled ? withTimestamps : anonymous ? withoutVendor : undefined;
      /** @type {Model} */
      const model = await load(folder, {
        cache: false,
        functions: [name],
        memoryBudget: budget ? Number(budget) : undefined,
        gpu,
      });
      this.#ours = { runtime, model, name, inputs };
      return {
        // A function with state would otherwise do more work in each run.
        before: model.functions[name].states.length ? () => model.reset(name) : undefined,
        step: () => model.run(inputs, { function: name }),
        close: () => model.dispose(),
      };
    });
  }

  /** @param {import("./peer.js").PeerRequest} request */
  startPeer(request) {
    return this.#start(() => openPeer(request));
  }

  /** Each run's milliseconds. @param {{ seconds: number, fewest: number, most: number }} request */
  async repeat({ seconds, fewest, most }) {
    const { step, before } = /** @type {Contender} */ (this.#contender);
    const deadline = performance.now() + 1e3 * seconds;
    const times = [];
    while (times.length < fewest || (performance.now() < deadline && times.length < most)) {
      if (before) await before();
      const start = performance.now();
      this.#outputs = await step();
      times.push(performance.now() - start);
    }
    showStatus(`Timing: the last run took ${formatTime(times[times.length - 1])}`, "busy");
    return times;
  }

  /** Those of the last timed run. */
  outputs() {
    return packTensors(this.#outputs);
  }

  memoryPlan() {
    return this.#ours?.model.memoryPlan;
  }

  memory() {
    return this.#ours?.model.memory();
  }

  /** @param {{ seconds: number }} request */
  split({ seconds }) {
    return splitTime(/** @type {Subject} */ (this.#ours), seconds);
  }

  /** @param {{ seconds: number }} request */
  async calibrate({ seconds }) {
    const { runtime, model, name, inputs } = /** @type {Subject} */ (this.#ours);
    const { calibrate } = await import(`${runtime}calibrate.js`);
    const start = performance.now();
    const result = await calibrate(model, inputs, { seconds, function: name });
    return { ...result, seconds: (performance.now() - start) / 1e3 };
  }

  dispatches() {
    return profileDispatches(/** @type {Subject} */ (this.#ours));
  }

  /** @param {{ name: string }} request */
  setAside({ name }) {
    this.#aside[name] = this.#contender;
    this.#contender = this.#ours = undefined;
  }

  /** @param {{ name: string }} request */
  takeUp({ name }) {
    this.#contender = this.#aside[name];
  }

  async close() {
    const contender = this.#contender;
    this.#contender = this.#ours = undefined;
    await contender?.close();
  }

  /** @param {() => Promise<Contender>} open */
  async #start(open) {
    await this.close().catch(() => {}); // a peer that has crashed cannot be released
    showStatus("Loading the model", "busy");
    const start = performance.now();
    this.#contender = await open();
    this.#outputs = await this.#contender.step();
    return performance.now() - start;
  }
}
