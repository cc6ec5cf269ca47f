import assert from "node:assert/strict";
import { test } from "node:test";
import { fromHalfBits, toHalfBits } from "../../../runtime_js/halves.js";

test("every float16 keeps its bits, and a number between two goes to the nearer or the even one", () => {
  for (let bits = 0; bits < 0x7c00; bits++) {
    const [value, next] = [fromHalfBits(bits), Math.min(fromHalfBits(bits + 1), 2 ** 16)];
    const middle = (value + next) / 2;
    const found = [value, -value, middle * (1 - 2 ** -50), middle, middle * (1 + 2 ** -50)].map(toHalfBits);
    assert.equal(`${found}`, `${[bits, bits | 0x8000, bits, bits + (bits % 2), bits + 1]}`);
  }
  assert.deepEqual([1e300, -Infinity, NaN].map(toHalfBits), [0x7c00, 0xfc00, 0x7e00]);
});
