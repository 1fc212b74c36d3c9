/** `torch.distributions`. */
export * from "./categorical.ts";
export * from "./composite.ts";
export * as constraints from "./constraints.ts";
export { Bernoulli, Binomial, Geometric, LogitRelaxedBernoulli, NegativeBinomial } from "./counts.ts";
export { Poisson, RelaxedBernoulli } from "./counts.ts";
export { Distribution } from "./distribution.ts";
export * from "./kl.ts";
export * as kl from "./kl.ts";
export * from "./location-scale.ts";
export { LKJCholesky, LowRankMultivariateNormal, MultivariateNormal, Wishart } from "./multivariate.ts";
export * from "./positive.ts";
export { biject_to, transform_to } from "./registry.ts";
export * from "./transforms.ts";
export * as transforms from "./transforms.ts";
export * as utils from "./utils.ts";
