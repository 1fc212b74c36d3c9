/** `torch.distributions.utils`. */
export { broadcast_all, clamp_probs, logits_to_probs, probs_to_logits } from "./support.ts";
