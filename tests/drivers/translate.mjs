// translate.mjs PACKAGE FILE...: writes FILE.hlsl and FILE.metal by naga's back ends, or its complaint to FILE.naga.
import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [folder, ...files] = process.argv.slice(2);
// The package is made for bundlers, so its module is joined to its glue by hand.
const glue = await import(pathToFileURL(`${folder}/wgsl_wasm_transpiler_bg.js`).href);
const code = readFileSync(`${folder}/wgsl_wasm_transpiler_bg.wasm`);
const { instance } = await WebAssembly.instantiate(code, { "./wgsl_wasm_transpiler_bg.js": glue });
glue.__wbg_set_wasm(instance.exports);
instance.exports.__wbindgen_start();

for (const file of files) {
  try {
    for (const format of ["hlsl", "metal"]) {
      writeFileSync(`${file}.${format}`, glue.compileShader(readFileSync(file, "utf8"), format));
    }
  } catch (error) {
    writeFileSync(`${file}.naga`, `${error}`);
  }
}
