import assert from "node:assert/strict";
import { test } from "node:test";
import { normal, uniform } from "../../../runtime_js/random.js";

const COUNT = 200_000;
const moment = (data, power, about = 0) => data.reduce((sum, x) => sum + (x - about) ** power, 0) / data.length;
const assertNear = (actual, expected, within) => assert.ok(Math.abs(actual - expected) < within, `${actual}`);

test("a seed decides the numbers", () => {
  assert.deepEqual(normal([2, 3], { seed: 7 }), normal([2, 3], { seed: 7 }));
  const firsts = [0, 1, -1, 2 ** 32, 2 ** 32 + 1].map((seed) => uniform([], { seed }).data[0]);
  assert.equal(new Set(firsts).size, firsts.length);
});

test("uniform numbers fill their range evenly", () => {
  const { data } = uniform([COUNT], { low: -2, high: 4 });
  assert.ok(data.every((x) => x >= -2 && x < 4));
  assertNear(moment(data, 1), 1, 0.02);
  assertNear(moment(data, 2, 1), 3, 0.03);
});

test("normal numbers have a normal's moments", () => {
  const { data } = normal([COUNT], { mean: 1, std: 2 });
  assertNear(moment(data, 1), 1, 0.02);
  assertNear(moment(data, 2, 1), 4, 0.06);
  assertNear(moment(data, 4, 1) / 16, 3, 0.1);
});

test("bad seeds and shapes are refused", () => {
  assert.throws(() => uniform([2], { seed: 0.5 }), { name: "InputError", where: "seed" });
  assert.throws(() => normal([-1]), /whole numbers/);
});
