// Messages to and from the shell. The other end, wire.py, describes them.
const POINTER = "$bytes";

/** @param {unknown} message */
export function pack(message) {
  /** @type {Uint8Array[]} */
  const blobs = [];
  let size = 0;
  const json = JSON.stringify(message, (_, value) => {
    if (!ArrayBuffer.isView(value)) return value;
    blobs.push(new Uint8Array(value.buffer, value.byteOffset, value.byteLength));
    return { [POINTER]: [size, (size += value.byteLength)] };
  });
  const text = new TextEncoder().encode(json);
  const bytes = new Uint8Array(4 + text.length + size);
  new DataView(bytes.buffer).setUint32(0, text.length, true);
  let offset = 4;
  for (const part of [text, ...blobs]) {
    bytes.set(part, offset);
    offset += part.length;
  }
  return bytes;
}

/** Each byte string comes as an ArrayBuffer. @param {ArrayBuffer} data */
export function unpack(data) {
  const start = 4 + new DataView(data).getUint32(0, true);
  return JSON.parse(new TextDecoder().decode(data.slice(4, start)), (_, value) =>
    value?.[POINTER] ? data.slice(start + value[POINTER][0], start + value[POINTER][1]) : value,
  );
}
