import { default_generator, type Generator, type GeneratorState } from "../../host/index.ts";

export { default_generator, Generator } from "../../host/index.ts";

/** Seeds the generator that all devices share. */
export const manual_seed = (seed: number | bigint): Generator => default_generator.manual_seed(seed);
export const seed = (): number => default_generator.seed();
export const initial_seed = (): number => default_generator.initial_seed();
export const get_rng_state = (): GeneratorState => default_generator.get_state();
export const set_rng_state = (new_state: GeneratorState): void => void default_generator.set_state(new_state);
