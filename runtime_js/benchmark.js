// @ts-self-types="./benchmark.d.ts"
import { checkCount } from "./errors.js";

/** @type {typeof import("./benchmark.js").benchmark} */
export async function benchmark(model, inputs, { runs = 20, warmup = 3, ...options } = {}) {
  checkCount("runs", runs, 1);
  checkCount("warmup", warmup, 0);
  const timesMs = [];
  for (let run = -warmup; run < runs; run++) {
    // A function with state would otherwise do more work in each run.
    await model.reset(options.function);
    const start = performance.now();
    const outputs = await model.run(inputs, options);
    try {
      for (const output of Object.values(outputs)) if ("ready" in output) await output.ready();
      if (run >= 0) timesMs.push(performance.now() - start);
    } finally {
      for (const output of Object.values(outputs)) if ("dispose" in output) output.dispose();
    }
  }
  const sorted = [...timesMs].sort((a, b) => a - b);
  const last = sorted.length - 1;
  const medianMs = (sorted[Math.floor(last / 2)] + sorted[Math.ceil(last / 2)]) / 2;
  return { medianMs, minMs: sorted[0], maxMs: sorted[last], timesMs };
}
