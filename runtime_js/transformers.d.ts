// Import this module before @huggingface/transformers, which must be of version 4.
// These types do not import the library's, or `deno compile --include` would need it for every bundle.

/** The library's `pipeline`. The model is the repository that this bundle was made of, or any bundle's address. */
export function pipeline(task: string, model?: string | URL | null, options?: object): Promise<any>;

/**
 * Make all of the library's `pipeline` and `from_pretrained` run on bundles.
 * @param library The whole module, as `import * as library` gives it.
 * @param addresses By a model's name, the folder of its bundle. The bundle that this module is in needs no entry.
 */
export function useBundles(library: object, addresses?: Record<string, string | URL>): void;
