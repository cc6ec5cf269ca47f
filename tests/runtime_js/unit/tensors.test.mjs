import assert from "node:assert/strict";
import { test } from "node:test";
import { checkInput, fromWords, toWords } from "../../../runtime_js/tensors.js";

function roundTrip(dtype, data, shape = [data.length]) {
  const input = checkInput({ name: "x", dtype, shape: ["n"] }, { data, shape });
  return [...fromWords(new Uint32Array(toWords(input.data, input).buffer), shape, dtype).data];
}

for (const [dtype, data, expected] of [
  ["int64", new BigInt64Array([-(2n ** 31n), 2n ** 31n - 1n]), [-(2n ** 31n), 2n ** 31n - 1n]],
  ["int64", new Int32Array([-1]), [-1n]],
  ["uint64", [2 ** 32 - 1, 5n], [2n ** 32n - 1n, 5n]],
  ["int8", new Int8Array([-128, 127]), [-128, 127]],
  ["uint8", new Uint8ClampedArray([255]), [255]],
  ["bool", [true, false, 1], [1, 0, 1]],
  ["float64", new Float64Array([0.1, -Infinity, NaN]), [Math.fround(0.1), -Infinity, NaN]],
  [
    "float16",
    [2049, 2051, 65519, 2 ** -25, 3 * 2 ** -25, -0, -Infinity],
    [2048, 2052, 65504, 0, 2 ** -23, -0, -Infinity],
  ],
  ["float16", new Uint16Array([0x3c00, 0xc000, 1, 0x7bff, 0x7c00, 0x7e00]), [1, -2, 2 ** -24, 65504, Infinity, NaN]],
]) {
  test(`${dtype} from ${data.constructor.name}`, () => assert.deepEqual(roundTrip(dtype, data), expected));
}

for (const [dtype, data, shape, message] of [
  ["int64", new BigInt64Array([2n ** 31n]), [1], /2147483648 does not fit 32 bits/],
  ["float64", new Float64Array([1e39]), [1], /does not fit 32 bits/],
  ["float16", [65520], [1], /does not fit 16 bits/],
  ["int8", new Int32Array([128]), [1], /128 is not int8/],
  ["uint32", [-1], [1], /-1 is not uint32/],
  ["int32", [1.5], [1], /1.5 is not int32/],
  ["bool", new Uint8Array([2]), [1], /2 is not bool/],
  ["float32", ["1"], [1], /is not float32/],
  ["float32", new Int32Array(1), [1], /Int32Array/],
  ["int64", new Float32Array(1), [1], /Float32Array/],
  ["float32", undefined, [1], /undefined/],
  ["float32", new Float32Array(2), [3], /2 elements, and its shape has 3/],
  ["float32", new Float32Array(2), [1, 2], /2 axes/],
  ["float32", new Float32Array(2), [-2], /whole numbers/],
]) {
  test(`${dtype} refuses ${message}`, () => {
    assert.throws(() => roundTrip(dtype, data, shape), { name: "InputError", where: "input 'x'", message });
  });
}

test("a bare value is told how to be given, and is not called missing", () => {
  const spec = { name: "x", dtype: "float32", shape: [] };
  for (const value of [0, 1, false, null, [1], Float32Array.of(1)])
    assert.throws(() => checkInput(spec, value), /it has no shape;\sgive \{ data, shape \}/);
  assert.throws(() => checkInput(spec, undefined), /it is missing/);
});
