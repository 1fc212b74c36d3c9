/** `nn.utils.parametrize`. */
export { cached, is_parametrized, ParametrizationList, register_parametrization } from "./parametrize.ts";
export { remove_parametrizations, type_before_parametrizations } from "./parametrize.ts";
