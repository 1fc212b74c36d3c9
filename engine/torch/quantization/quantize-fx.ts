/** `torch.ao.quantization.quantize_fx`. */
export { convert_fx } from "./convert.ts";
export { prepare_fx } from "./prepare.ts";
