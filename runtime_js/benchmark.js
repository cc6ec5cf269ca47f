// @ts-self-types="./benchmark.d.ts"
/** @type {typeof import("./benchmark.js").benchmark} */
export async function benchmark(model, inputs, { runs = 20, warmup = 3, ...options } = {}) {
  if (!(runs >= 1)) throw new RangeError(`runs must be at least 1, not ${runs}`);
  const timesMs = [];
  for (let run = -warmup; run < runs; run++) {
    // A function with state would otherwise do more work in each run.
    await model.reset(options.function);
    const start = performance.now();
    const outputs = await model.run(inputs, options);
    for (const output of Object.values(outputs)) if ("ready" in output) await output.ready();
    if (run >= 0) timesMs.push(performance.now() - start);
    for (const output of Object.values(outputs)) if ("dispose" in output) output.dispose();
  }
  const sorted = [...timesMs].sort((a, b) => a - b);
  const last = sorted.length - 1;
  const medianMs = (sorted[Math.floor(last / 2)] + sorted[Math.ceil(last / 2)]) / 2;
  return { medianMs, minMs: sorted[0], maxMs: sorted[last], timesMs };
}
