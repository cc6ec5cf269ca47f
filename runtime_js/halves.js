// float16 on the host, where the platform may have no Float16Array. ort-buffers.js converts the same way on the GPU.

/** @param {number} bits */
export function fromHalfBits(bits) {
  const [exponent, fraction] = [(bits >> 10) & 31, bits & 1023];
  const finite = exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24;
  return (bits >> 15 ? -1 : 1) * (exponent < 31 ? finite : fraction ? NaN : Infinity);
}

/** Of the nearest float16, with ties to even. @param {number} value */
export function toHalfBits(value) {
  const [sign, size] = [value < 0 || Object.is(value, -0) ? 0x8000 : 0, Math.abs(value)];
  if (!(size < 65520)) return size ? sign | 0x7c00 : 0x7e00;
  const exponent = Math.max(17 - Math.clz32(size * 2 ** 14), -14);
  // Adding 2^52 rounds to a whole number, and `|` keeps only its low bits. One that rounds up carries into the exponent.
  return sign | (size * 2 ** (10 - exponent) + 2 ** 52 + ((exponent + 14) << 10));
}

/** @type {(value: number) => number} */
export const roundToHalf = Math.f16round ?? ((value) => fromHalfBits(toHalfBits(value)));
