// WAV files: what a browser does not tell of one, and how to write one.
import { InputError } from "../../../../runtime_js/errors.js";

export const FULL_SCALE = 2 ** 15;
const MOST_UNEXPLAINED = 1024; // bytes after a file's samples
const UNKNOWN_LENGTH = 0x7fff0000; // a program that writes to a pipe promises about 2 or 4 GiB

/** Its sample rate, or nothing for another kind of file. A browser would not say that its header and its length disagree. @param {File} file */
export async function wavRate(file) {
  const bytes = await file.arrayBuffer();
  const view = new DataView(bytes);
  const tag = (/** @type {number} */ at) => new TextDecoder().decode(bytes.slice(at, at + 4));
  if (tag(8) !== "WAVE") return undefined;
  const word = (/** @type {number} */ at) => view.getUint32(at, tag(0) !== "RIFX");
  const isChunkOrTag = (/** @type {number} */ at) =>
    /^(ID3|TAG|APET)/.test(tag(at)) || (/^[ -~]{4}$/.test(tag(at)) && at + 8 + word(at + 4) <= bytes.byteLength);
  let rate;
  for (let at = 12, size = 0; at + 16 <= bytes.byteLength; at += 8 + size + (size % 2)) {
    size = word(at + 4);
    if (tag(at) === "fmt ") rate = word(at + 12);
    if (tag(at) !== "data") continue;
    if (tag(12) === "ds64") size = word(28);
    const [left, end] = [bytes.byteLength - at - 8, at + 8 + size];
    if (left < size && size < UNKNOWN_LENGTH)
      throw new InputError(file.name, `it is cut off: it has ${left} of ${size} bytes of samples`, "save it again");
    const hasMore = size && new Uint8Array(bytes).subarray(end + MOST_UNEXPLAINED).some(Boolean);
    if (hasMore && !isChunkOrTag(end) && !isChunkOrTag(end + (size % 2))) {
      const reason = `its header counts only ${size} of its ${left} bytes of samples, as when a recording is interrupted`;
      throw new InputError(file.name, reason, "mend it with ffmpeg -ignore_length 1 -i FILE NEW.wav");
    }
    break;
  }
  return rate;
}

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
