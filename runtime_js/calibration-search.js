// The order in which a calibration tries variants, and which it takes.
// An offer that beats a kernel's own becomes its leader. Leaders are taken once a whole run agrees and is faster.
import { untilAborted } from "./errors.js";
import { isFloat } from "./tensors.js";
/** @import { Outputs, Plan, Trials } from "./calibration-trials.js" */

/** @typedef {{ kernel: number, offer: number, maker: string, plan?: Plan, compiled?: Promise<void>, outcome?: { error?: unknown } }} Candidate */
/** @typedef {{ offers: number[], wrong: number[] }} Findings */

const MOST_OFFERS = 31; // a bit each
const COMPILED_TOGETHER = Math.min(Math.max((globalThis.navigator?.hardwareConcurrency ?? 4) - 1, 1), 12);
const LEAST_GAIN = 1.04;
const CLEAR_LOSS = 1.05;
// The runs that a confirmation takes at least, and how many times longer than one the trials between two may last.
const CONFIRMING_RUNS = 4;
const TRIALS_PER_CONFIRMATION = 3;
const TOLERANCE = 2e-3; // two roundings of a float16 output
const HALF_TOLERANCE = 2e-2; // variants round every layer's float16 results their own way
const SAMPLED_VALUES = 1024;

export class Search {
  /** @type {Candidate[]} */
  #untried;
  /** @type {Map<number, Candidate & { beaten: Candidate[] }>} By kernel. */
  #leaders = new Map();
  /** @type {Map<number, number>} The milliseconds of each kernel in a run. */
  #costs = new Map();
  /** @type {Map<string, { wins: number, duels: number }>} How the offers for the same adapters have fared. */
  #makers = new Map();
  /** @type {Outputs} */
  #expected = new Map();
  #confirmingMs = 0;
  #trials;
  #findings;
  #tried;
  #result;
  #deadline;
  #first;

  /**
   * It updates the last three as it goes, so that it can be cut off at any point.
   * @param {Trials} trials @param {Findings} findings @param {number[]} tried
   * @param {import("./calibrate.js").Calibration} result @param {number} deadline
   */
  constructor(trials, findings, tried, result, deadline) {
    this.#trials = trials;
    this.#findings = findings;
    this.#tried = tried;
    this.#result = result;
    this.#deadline = deadline;
    this.#first = findings.offers;
    this.#untried = trials.kernels.flatMap(({ variants }, kernel) => {
      const makers = new Map(variants.map(({ offer = 0, adapters = [] }) => [offer, `${adapters}`]));
      // The later offers are the more modest, and compile sooner.
      return [...(makers.size > 1 ? makers : [])]
        .filter(([offer]) => offer <= MOST_OFFERS && !((tried[kernel] | findings.wrong[kernel]) & (1 << offer)))
        .map(([offer, maker]) => ({ kernel, offer, maker }))
        .reverse();
    });
  }

  /** @param {() => Promise<void>} onChange */
  async run(onChange) {
    if (this.#untried.length) await this.#survey();
    let confirmedAt = performance.now();
    let isNew = false; // whether there is a leader that no confirmation has seen
    while (this.#untried.length || isNew) {
      const candidate = this.#untried.length ? await this.#next(isNew) : undefined;
      if (candidate && (await this.#challenge(candidate))) isNew = true;
      const isDue = performance.now() - confirmedAt > TRIALS_PER_CONFIRMATION * this.#confirmingMs;
      if (isNew && (!candidate || isDue || this.#spareMs() < 0)) {
        if (await this.#confirm()) await onChange();
        [confirmedAt, isNew] = [performance.now(), false];
      }
    }
    for (const kernel of [...this.#leaders.keys()]) this.#settle(kernel); // their gain does not show in a whole run
    this.#result.complete = true;
  }

  /** The time that is left beyond a last confirmation. */
  #spareMs() {
    return this.#deadline - performance.now() - 2 * this.#confirmingMs;
  }

  /** Take the outputs to compare with, and each kernel's share of the time. */
  async #survey() {
    const trials = this.#trials;
    this.#expected = await trials.begin(this.#findings.offers);
    const plan = trials.plan(this.#findings.offers);
    for (const kernel of new Set(this.#untried.map((each) => each.kernel))) {
      this.#costs.set(kernel, await trials.cost(plan, kernel));
    }
    this.#confirmingMs = CONFIRMING_RUNS * Math.max(trials.runMs, trials.stopwatch.leastMs);
    for (const each of this.#untried) if (!this.#costs.get(each.kernel)) this.#markTried(each); // it does not run
    this.#untried = this.#untried.filter(({ kernel }) => this.#costs.get(kernel));
  }

  /**
   * The most promising candidate that has compiled. Compiling disturbs timings, so a few compile together, and are
   * waited for unless that takes too long. @param {boolean} mustConfirm
   */
  async #next(mustConfirm) {
    /** @param {Candidate} candidate */
    const promise = ({ kernel, maker }) => {
      const { wins = 0, duels = 0 } = this.#makers.get(maker) ?? {};
      return ((this.#costs.get(kernel) ?? 0) * (wins + 1)) / (duels + 2);
    };
    const ready = () => this.#untried.find(({ outcome }) => outcome);
    this.#untried.sort((a, b) => promise(b) - promise(a));
    if (!ready()) {
      const compiling = this.#untried.filter(({ compiled }) => compiled);
      const patience = performance.now() + this.#spareMs() / 3;
      for (const candidate of [...this.#untried]) {
        if (compiling.length >= COMPILED_TOGETHER || (compiling.length && performance.now() > patience)) break;
        if (candidate.compiled || !(await this.#compile(candidate))) continue;
        compiling.push(candidate);
      }
      const all = compiling.map(({ compiled }) => compiled);
      await this.#within(patience - performance.now(), Promise.all(all));
      if (all.length && !ready() && !mustConfirm) await untilAborted(Promise.race(all), this.#trials.signal);
    }
    const candidate = ready();
    this.#untried = this.#untried.filter((each) => each !== candidate);
    return candidate;
  }

  /** Begin to compile it, unless it does the same at these sizes as what the kernel has. @param {Candidate} candidate */
  async #compile(candidate) {
    const trials = this.#trials;
    const own = trials.plan(this.#findings.offers);
    const plan = (candidate.plan = trials.plan(this.#offersWith([candidate])));
    if (trials.areAlike(own, plan, candidate.kernel) || !trials.fits(plan, own)) {
      this.#markTried(candidate);
      this.#untried = this.#untried.filter((each) => each !== candidate);
      return false;
    }
    candidate.compiled = trials.compile(plan).then(
      () => void (candidate.outcome = {}),
      (error) => void (candidate.outcome = { error }),
    );
    if (trials.compilesInTurn) await untilAborted(candidate.compiled, trials.signal);
    return true;
  }

  /** @param {number} ms @param {Promise<unknown>} work */
  async #within(ms, work) {
    let timer;
    const late = new Promise((resolve) => (timer = setTimeout(resolve, Math.min(Math.max(ms, 0), 1e9))));
    try {
      await untilAborted(Promise.race([work, late]), this.#trials.signal);
    } finally {
      clearTimeout(timer);
    }
  }

  /** Time it against the kernel's leader, or else its own variant. True if it wins. @param {Candidate} candidate */
  async #challenge(candidate) {
    const { kernel, maker, outcome } = candidate;
    const trials = this.#trials;
    const leader = this.#leaders.get(kernel);
    const own = trials.plan(this.#findings.offers);
    const [holder, plan] = [leader?.plan ?? own, /** @type {Plan} */ (candidate.plan)];
    let gain = 0;
    try {
      if (outcome?.error) throw outcome.error;
      const together = trials.plan(this.#offersWith([...this.#leaders.values(), candidate]));
      if (!trials.areAlike(holder, plan, kernel) && trials.fits(plan, holder) && trials.fits(together, own)) {
        gain = await trials.duel(holder, plan, kernel);
        this.#result.tried++;
      }
    } catch (error) {
      this.#reject(candidate, this.#blamed(error));
      return false;
    }
    const wins = gain >= LEAST_GAIN;
    const record = this.#makers.get(maker) ?? { wins: 0, duels: 0 };
    this.#makers.set(maker, { wins: record.wins + Number(wins), duels: record.duels + 1 });
    if (wins) {
      this.#leaders.set(kernel, { ...candidate, beaten: leader ? [leader, ...leader.beaten] : [] });
      this.#costs.set(kernel, (this.#costs.get(kernel) ?? 0) / gain);
    } else if (leader) leader.beaten.push(candidate);
    else this.#markTried(candidate);
    return wins;
  }

  /** True if the leaders are taken. Those whose gain is within the noise wait for more to join them. */
  async #confirm() {
    const start = performance.now();
    const leaders = await this.#sound([], [...this.#leaders.values()]);
    if (!leaders.length) return false;
    const offers = this.#offersWith(leaders);
    const gain = await this.#trials.race(this.#findings.offers, offers, this.#deadline).catch((error) => {
      if (lacksMemory(error)) return 0;
      throw error;
    });
    this.#confirmingMs = performance.now() - start;
    if (gain > 1 || gain < 1 / CLEAR_LOSS) for (const { kernel } of leaders) this.#settle(kernel);
    if (!(gain > 1)) return false;
    this.#findings.offers = offers;
    this.#result.speedup *= gain;
    this.#result.changed = offers.filter((offer, kernel) => offer !== this.#first[kernel]).length;
    return true;
  }

  /**
   * The `good` and those of the `suspects` with which a run still gives the expected outputs, found by halving.
   * @param {Candidate[]} good @param {Candidate[]} suspects @returns {Promise<Candidate[]>}
   */
  async #sound(good, suspects) {
    const all = [...good, ...suspects];
    let cause;
    try {
      const usesHalves = this.#trials.kernels.some((each) => each.halfProducts || each.packs?.includes("float16"));
      const tolerance = usesHalves ? HALF_TOLERANCE : TOLERANCE;
      if (!suspects.length || agree(await this.#trials.runAfresh(this.#offersWith(all)), this.#expected, tolerance))
        return all;
    } catch (error) {
      cause = this.#blamed(error);
    }
    const half = suspects.length >> 1;
    if (half) return this.#sound(await this.#sound(good, suspects.slice(0, half)), suspects.slice(half));
    const [{ kernel }] = suspects;
    this.#untried.push(...(this.#leaders.get(kernel)?.beaten ?? []));
    this.#leaders.delete(kernel);
    this.#reject(suspects[0], cause);
    return good;
  }

  /** Throws the error again unless a variant can have caused it. @param {unknown} error */
  #blamed(error) {
    this.#trials.checkGoingOn();
    if (!["DeviceError", "InputError"].includes(/** @type {Error} */ (error)?.name)) throw error;
    return error;
  }

  /** @param {Candidate} candidate @param {unknown} [error] */
  #reject(candidate, error) {
    if (lacksMemory(error)) return this.#markTried(candidate);
    this.#findings.wrong[candidate.kernel] |= 1 << candidate.offer;
    this.#result.rejected++;
  }

  /** @param {number} kernel */
  #settle(kernel) {
    const leader = this.#leaders.get(kernel);
    for (const each of leader ? [leader, ...leader.beaten] : []) this.#markTried(each);
    this.#leaders.delete(kernel);
  }

  /** @param {Candidate} candidate */
  #markTried({ kernel, offer }) {
    this.#tried[kernel] |= 1 << offer;
  }

  /** @param {Candidate[]} candidates */
  #offersWith(candidates) {
    const offers = [...this.#findings.offers];
    for (const { kernel, offer } of candidates) offers[kernel] = offer;
    return offers;
  }
}

/** @param {any} error */
function lacksMemory(error) {
  return error?.isOutOfMemory || error?.isOverBudget;
}

/**
 * Integers must be equal. A float may be off by a share of itself and of a typical value.
 * @param {Outputs} actual @param {Outputs} expected @param {number} tolerance
 */
function agree(actual, expected, tolerance) {
  return [...expected].every(([name, { data, shape, dtype }]) => {
    const other = actual.get(name);
    if (!other || `${other.shape}` !== `${shape}`) return false;
    const [ours, theirs] = /** @type {Float32Array[]} */ ([data, other.data]);
    if (!isFloat(dtype)) return ours.every((value, i) => value === theirs[i]);
    const typical = typicalSize(ours);
    return ours.every(
      (value, i) =>
        Object.is(value, theirs[i]) ||
        (Number.isFinite(value) && Math.abs(value - theirs[i]) <= tolerance * (Math.abs(value) + typical)),
    );
  });
}

/** A median, so that neither zeros nor a mask's huge values set the scale. @param {Float32Array} values */
function typicalSize(values) {
  const nonzero = values.filter((value) => value && Number.isFinite(value));
  const stride = Math.ceil(nonzero.length / SAMPLED_VALUES) | 1;
  const sizes = nonzero.filter((_, i) => i % stride === 0).map(Math.abs);
  return sizes.sort()[sizes.length >> 1] ?? 0;
}
