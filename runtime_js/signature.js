// @ts-self-types="./signature.d.ts"
// There are only types here, but Deno finds them only through a module that exists.
export {};
