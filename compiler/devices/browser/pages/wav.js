// Writing WAV files.
export const FULL_SCALE = 2 ** 15;

/** A sound that is too loud is turned down as a whole, since clipping would distort it. @param {Float32Array} samples */
export function toPcm(samples) {
  const peak = samples.reduce((most, each) => Math.max(most, Math.abs(each)), 1);
  return {
    pcm: Int16Array.from(samples, (each) => Math.min(Math.round((each / peak) * FULL_SCALE), FULL_SCALE - 1)),
    warning: peak > 1 ? `divided by its peak, ${Number(peak.toPrecision(6))}, to fit −1 to 1` : "",
  };
}

/** @param {Int16Array<ArrayBuffer>} pcm @param {number} channels @param {number} rate */
export function wavAddress(pcm, channels, rate) {
  const [block, size] = [2 * channels, (/** @type {number} */ bytes) => Uint32Array.of(bytes)];
  const format = [Uint16Array.of(1, channels), Uint32Array.of(rate, block * rate), Uint16Array.of(block, 16)];
  const rest = new Blob(["WAVEfmt ", size(16), ...format, "data", size(pcm.byteLength), pcm]);
  return URL.createObjectURL(new Blob(["RIFF", size(rest.size), rest], { type: "audio/wav" }));
}
