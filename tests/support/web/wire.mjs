// JSON with tensors in it, between a test in Python and the JavaScript that it runs. Twin of the codec in hosts.py.
const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  float16: Uint16Array, // its bits, on the way in
  int64: BigInt64Array,
  uint64: BigUint64Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int8: Int8Array,
  uint8: Uint8Array,
  bool: Uint8Array,
};

function revive(_, value) {
  if (value?.base64 === undefined) return value;
  const text = atob(value.base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return { data: new ARRAYS[value.dtype](bytes.buffer), shape: value.shape, dtype: value.dtype };
}

function flatten(_, value) {
  if (!ArrayBuffer.isView(value?.data) || !value.shape) return value;
  const data = value.dtype === "float16" ? new Float32Array(value.data) : value.data;
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  let text = "";
  for (let i = 0; i < bytes.length; i += 8192) text += String.fromCharCode(...bytes.subarray(i, i + 8192));
  return { base64: btoa(text), shape: value.shape, dtype: value.dtype };
}

/** Call `fn` with JSON-encoded arguments, and encode what it returns or throws. */
export async function call(fn, encodedArguments) {
  try {
    return JSON.stringify({ value: await fn(...JSON.parse(encodedArguments, revive)) }, flatten);
  } catch (error) {
    return JSON.stringify({ error: { name: error.name, message: error.message, stack: error.stack } });
  }
}
