export { hessian, hvp, jacobian, jvp, vhp, vjp } from "../func/autograd-functional.ts";
