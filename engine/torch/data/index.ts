/** `torch.utils.data`. */
export { ConcatDataset, Dataset, IterableDataset, random_split, Subset, TensorDataset } from "./datasets.ts";
export { default_collate } from "./collate.ts";
export { DataLoader } from "./loader.ts";
export * from "./samplers.ts";
