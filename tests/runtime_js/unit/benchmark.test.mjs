import assert from "node:assert/strict";
import { test } from "node:test";
import { benchmark } from "../../../runtime_js/benchmark.js";

test("counts that would give no times are refused", async () => {
  for (const options of [{ runs: 0 }, { warmup: NaN }, { warmup: -30 }])
    await assert.rejects(benchmark({}, {}, options), { name: "InputError", where: Object.keys(options)[0] });
});

test("the kept outputs of a run that fails are freed", async () => {
  let freed = 0;
  const y = { ready: () => Promise.reject(new Error("out of range")), dispose: () => freed++ };
  await assert.rejects(benchmark({ reset() {}, run: () => ({ y, z: y }) }, {}), /out of range/);
  assert.equal(freed, 2);
});
