import { keywords } from "../../core/signature.ts";
import { isAvailable } from "../../host/index.ts";
import { sdpa_kernel, SDPBackend } from "../nn/attention.ts";

const SWITCHES = {
  enable_flash: SDPBackend.FLASH_ATTENTION,
  enable_math: SDPBackend.MATH,
  enable_mem_efficient: SDPBackend.EFFICIENT_ATTENTION,
};
type Switches = Partial<Record<keyof typeof SWITCHES, boolean>>;

export const cuda = {
  /** PyTorch 2.0's spelling of `nn.attention.sdpa_kernel`. An implementation is allowed unless it is switched off. */
  sdp_kernel<T>(...args: [...switches: [Switches] | boolean[], body: () => T]): T {
    const names = Object.keys(SWITCHES) as (keyof Switches)[];
    const given = keywords<Switches>("sdp_kernel", names, args.slice(0, -1));
    const allowed = names.filter((name) => given[name] ?? true).map((name) => SWITCHES[name]);
    return sdpa_kernel(allowed, args.at(-1) as () => T);
  },
};

export const mps = {
  /** True on an Apple GPU, or under `torch.init({ profile: "apple" })`. */
  is_available: (): boolean => isAvailable("mps"),
  is_built: (): boolean => true,
};

export { mha } from "../nn/fast-path.ts";
export { quantized } from "../quantization/engine.ts";
