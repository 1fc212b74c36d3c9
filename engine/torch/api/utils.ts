/** `torch.utils`. */
export * as data from "../data/index.ts";
export * as checkpoint from "../autograd/checkpoint.ts";
