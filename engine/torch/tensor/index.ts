// All else imports Tensor from here, which makes sure that it has its methods.
import "./methods.ts";

export { keywords } from "../../core/signature.ts";
export { type DeviceLike, describeValue, isTensor, Tensor } from "../../host/index.ts";
export { no_grad } from "../autograd/autograd.ts";
export { operator, operatorsIn, topOperators } from "./calls.ts";
export { checkChoice, checkCount, checkGiven } from "./checks.ts";
export { tensor } from "./from-data.ts";
export type { RemovableHandle } from "./hooks.ts";
export { keep, scope, temporaries, unrecorded } from "./scope.ts";
