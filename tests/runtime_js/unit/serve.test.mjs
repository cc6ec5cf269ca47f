import assert from "node:assert/strict";
import { test } from "node:test";
import { typedInput } from "../../../compiler/devices/browser/pages/serve-inputs.js";

test("typed values may have brackets and a last comma", () => {
  for (const text of ["1 2 3", "[[1, 2, 3]]", "1,2,3,"]) assert.deepEqual(typedInput(text, [1, 3]).data, [1, 2, 3]);
  assert.throws(() => typedInput("1, two, 3", [3]), /'two' is not a number/);
});
