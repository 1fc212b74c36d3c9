// The layers above import Tensor from here, which makes sure that it has its methods.
import "./methods.ts";

export { no_grad } from "../autograd/autograd.ts";
export type { DeviceLike } from "../../host/tensor/devices.ts";
export { tensor } from "./from-data.ts";
export { keywords } from "../../core/signature.ts";
export type { RemovableHandle } from "./methods.ts";
export { operator } from "../../host/dispatch/operators.ts";
export { keep, scope } from "./scope.ts";
export { isTensor, Tensor } from "../../host/tensor/tensor.ts";
