// The other end of scratch.js: hashes the start of a buffer, and hands the buffer back.
onmessage = async ({ data: { buffer, size } }) => {
  const hash = await crypto.subtle.digest("SHA-256", new Uint8Array(buffer, 0, size)).catch(() => undefined);
  postMessage({ buffer, hash }, { transfer: [buffer] });
};
postMessage("ready");
