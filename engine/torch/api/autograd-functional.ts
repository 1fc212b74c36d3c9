export { hessian, hvp, jacobian, jvp, vhp, vjp } from "../autograd/autograd-functional.ts";
