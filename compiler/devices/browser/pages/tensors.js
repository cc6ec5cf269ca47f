// Tensors as they cross the WebSocket. model.py is the other end.
import { ARRAYS, isFloat } from "../../../../runtime_js/tensors.js";
/** @import { DType, Tensor } from "../../../../runtime_js/types.js" */

/** @typedef {{ name: string, shape: number[], dtype: DType, carrier: DType, bytes: ArrayBuffer }} Packed */

/** Like the Python runtime, the shell takes integers for floats and the reverse. @param {Packed[]} inputs */
export function unpackTensors(inputs) {
  return Object.fromEntries(
    inputs.map(({ name, shape, dtype, carrier, bytes }) => {
      const data = new ARRAYS[carrier](bytes);
      return [name, { shape, data: isFloat(dtype) === isFloat(carrier) ? data : [...data] }];
    }),
  );
}

/** @param {Record<string, Tensor>} outputs */
export function packTensors(outputs) {
  return Object.entries(outputs).map(([name, { data, shape, dtype }]) => {
    return {
      name,
      shape,
      dtype,
      bytes: dtype === "float16" ? new Float32Array(/** @type {Float32Array} */ (data)) : data,
    };
  });
}
