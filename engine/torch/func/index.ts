/** `torch.func`. */
export { grad, grad_and_value, jvp, vjp } from "./derivatives.ts";
export { hessian, jacfwd, jacrev } from "./jacobians.ts";
export { functional_call, stack_module_state } from "./modules.ts";
export { vmap } from "./vmap.ts";
