export { backward, enable_grad, grad, no_grad, set_grad_enabled } from "../tensor/autograd.ts";
export { AutogradFunction as Function, FunctionCtx } from "../tensor/custom-function.ts";
export * as functional from "./autograd-functional.ts";
export { gradcheck, GradcheckError, gradgradcheck } from "../func/gradcheck.ts";
