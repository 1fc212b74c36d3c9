export { backward, enable_grad, grad, no_grad, set_grad_enabled } from "../autograd/autograd.ts";
export { FunctionCtx } from "../autograd/custom-function.ts";
export { AutogradFunction as Function } from "../autograd/function.ts";
export * as functional from "./autograd-functional.ts";
export { gradcheck, GradcheckError, gradgradcheck } from "../autograd/gradcheck.ts";
export { detect_anomaly, set_detect_anomaly } from "../autograd/anomalies.ts";
