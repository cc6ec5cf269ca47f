// Browsers notice late that the GPU has finished: Chromium looks 2 ms after a flush and then every millisecond, and
// Firefox every 100 ms (Mozilla bug 1870699). Both look at once when the page speaks to them, so we ask.

const AGENT = globalThis.navigator?.userAgent ?? "";
const IN_FIREFOX = AGENT.includes("Firefox/");
const IS_LATE = IN_FIREFOX || AGENT.includes("Chrome/");

// Asking without a pause takes much of a core, so it lasts only this long, from a little before the end is due.
const EAGER_MS = 6;
const LEAD_MS = 1.5;
const LEAD_SHARE = 0.03;
const PAUSE_MS = 3;

/** @type {WeakMap<GPUDevice, Promise<unknown>>} The question under way, which overlapping waits share. */
const questions = new WeakMap();

/** @param {GPUDevice} device */
function ask(device) {
  let question = questions.get(device);
  if (!question) {
    if (IN_FIREFOX) device.queue.submit([]);
    device.pushErrorScope("validation");
    question = device.popErrorScope().finally(() => questions.delete(device));
    questions.set(device, question);
  }
  return question;
}

/**
 * Wait for `work` on the GPU, and see that it is noticed on time.
 * @template T @param {GPUDevice} device @param {Promise<T>} work
 * @param {{ waitedMs?: number }} [forecast] How long the same work took the last time. It is updated.
 */
export async function hurried(device, work, forecast = {}) {
  // A software adapter needs the cores that asking would take.
  const isSoftware = IS_LATE && device.adapterInfo?.isFallbackAdapter;
  if (!IS_LATE || (isSoftware && !IN_FIREFOX)) return work;
  const start = performance.now();
  const due = forecast.waitedMs ?? 0;
  const eagerFrom = Math.max(due - LEAD_MS - Math.min(due * LEAD_SHARE, LEAD_MS), 0);
  let isDone = false;
  let wake = () => {};
  const finish = () => ((isDone = true), wake());
  work.then(finish, finish);

  /** @param {number} ms */
  const sleep = (ms) =>
    new Promise((resolve) => {
      const timer = setTimeout(resolve, ms);
      wake = () => resolve(clearTimeout(timer));
    });
  const keepAsking = async () => {
    while (!isDone && !globalThis.document?.hidden) {
      const early = eagerFrom - (performance.now() - start);
      if (early >= 1 && !IN_FIREFOX) await sleep(early);
      else if (early >= 1 || early < -EAGER_MS || isSoftware) {
        if (!IN_FIREFOX) return; // its own look, each millisecond, is as good as a timer's
        await sleep(isSoftware || early < 0 ? PAUSE_MS : Math.min(early, PAUSE_MS));
      }
      if (!isDone) await ask(device);
    }
  };
  keepAsking().catch(() => {}); // a lost device fails the work as well
  const result = await work;
  forecast.waitedMs = performance.now() - start;
  return result;
}
