import { describe, expect, test } from "vitest";
import * as torch from "../../index.ts";
import { expectClose, SETUPS } from "../../testing/index.ts";

// Densities, moments and gradients are compared with PyTorch's in api/ported.test.ts. Here, samples must follow them.
const D = torch.distributions;
const COUNT = 4000;
const t = (values) => torch.tensor(values);

/** Kolmogorov and Smirnov's statistic of numbers that should be uniform, times √n. It exceeds 2.2 once in 8,000 tries. */
function distanceFromUniform(chances) {
  const sorted = [...chances].sort((a, b) => a - b);
  return Math.sqrt(COUNT) * Math.max(...sorted.map((p, at) => Math.max(p - at / COUNT, (at + 1) / COUNT - p)));
}

/** The CDF at each sample, by integrating the density between neighbours. */
async function integrated(d, samples) {
  const sorted = samples.sort().values;
  const [low, high] = [sorted.narrow(0, 0, COUNT - 1), sorted.narrow(0, 1, COUNT - 1)];
  const areas = d.log_prob(low.add(high).div(2)).exp().mul(high.sub(low));
  return [0, ...(await areas.cumsum(0).array())];
}

const WITH_CDF = {
  Normal: [1, 2],
  LogNormal: [0.5, 0.7],
  Laplace: [1, 2],
  Cauchy: [1, 2],
  Gumbel: [1, 2],
  HalfNormal: [2],
  HalfCauchy: [2],
  Uniform: [-1, 3],
  Pareto: [2, 3],
  GeneralizedPareto: [1, 2, -0.3],
  Exponential: [3],
  Weibull: [2, 1.5],
  Kumaraswamy: [2, 3],
  ContinuousBernoulli: [0.8],
  Gamma: [0.3, 2],
  Chi2: [40],
  InverseGamma: [3, 2],
};
const WITH_DENSITY = {
  Beta: [2, 3.5],
  StudentT: [6],
  FisherSnedecor: [8, 12],
  VonMises: [1, 3],
  RelaxedBernoulli: [2, 0.3],
};

describe("samples", () => {
  test.each(Object.entries({ ...WITH_CDF, ...WITH_DENSITY }))("of %s follow its distribution", async (name, args) => {
    torch.manual_seed(1);
    const d = new D[name](...args);
    const samples = d.sample([COUNT]);
    const chances = name in WITH_CDF ? await d.cdf(samples).array() : await integrated(d, samples);
    expect(distanceFromUniform(chances)).toBeLessThan(2.2);
  });

  test.each([
    ["Bernoulli", [0.3]],
    ["Binomial", [12, 0.3]],
    ["Binomial", [200, 0.8]],
    ["Geometric", [0.2]],
    ["Poisson", [3]],
    ["Poisson", [70]],
    ["NegativeBinomial", [4.5, 0.6]],
    ["Categorical", [t([1, 2, 0, 5])]],
  ])("of %s %j have its probabilities", async (name, args) => {
    torch.manual_seed(2);
    const d = new D[name](...args);
    const counts = await d.sample([COUNT]).long().bincount();
    const expected = d.log_prob(torch.arange(counts.numel())).exp().mul(COUNT);
    const isCommon = expected.gt(5);
    const chiSquare = await torch.where(isCommon, counts.sub(expected).square().div(expected), 0).sum().item();
    const bins = await isCommon.sum().item();
    expect(chiSquare).toBeLessThan(bins + 5 * Math.sqrt(2 * bins));
  });

  const covariance = () =>
    t([
      [2, -0.6],
      [-0.6, 1],
    ]);
  test.each(
    Object.entries({
      Dirichlet: () => new D.Dirichlet(t([0.4, 2, 5])),
      Multinomial: () =>
        new D.Multinomial(
          7,
          t([
            [1, 2, 5],
            [3, 1, 1],
          ]),
        ),
      OneHotCategorical: () =>
        new D.OneHotCategorical(
          t([
            [1, 2, 5],
            [3, 1, 1],
          ]),
        ),
      MultivariateNormal: () => new D.MultivariateNormal(t([1, -1]), covariance()),
      LowRankMultivariateNormal: () => new D.LowRankMultivariateNormal(t([1, -1]), t([[1], [2]]), t([0.5, 1])),
      Wishart: () => new D.Wishart(4, covariance()),
      MixtureSameFamily: () =>
        new D.MixtureSameFamily(new D.Categorical(t([1, 3])), new D.Normal(covariance().mul(3), 1)),
    }),
  )("of %s have its mean and variance", async (_, make) => {
    torch.manual_seed(3);
    const d = make();
    const samples = d.sample([COUNT]);
    expect(await samples.mean(0).sub(d.mean).div(d.stddev).abs().max().item()).toBeLessThan(4 / Math.sqrt(COUNT));
    expect(await samples.var(0).div(d.variance).sub(1).abs().max().item()).toBeLessThan(0.2);
  });

  test("of LKJCholesky give correlations with the variance 1 / (2η + n - 1)", async () => {
    torch.manual_seed(4);
    const factors = new D.LKJCholesky(4, 2).sample([COUNT]);
    const expected = torch.eye(4).add(torch.eye(4).neg().add(1).div(7));
    await expectClose(factors.matmul(factors.mT).square().mean(0), await expected.tolist(), { atol: 0.012 });
  });
});

describe.each(SETUPS)("on $device, $mode", ({ device, wrap }) => {
  test("gamma samples have the gradient of their mean", async () => {
    torch.manual_seed(5);
    const shape = torch.tensor([0.5, 4], { device, requires_grad: true });
    wrap(() => new D.Gamma(shape, 2).rsample([COUNT]).mean(0).sum())().backward();
    await expectClose(shape.grad, [0.5, 0.5], { atol: 0.03 });
  });

  test("a parameter outside its constraint is named", async () => {
    const scale = torch.tensor([1, -1], { device });
    const use = async (validate_args) => wrap(() => new D.Normal(0, scale, { validate_args }).mean.add(1))().tolist();
    await expect(use(null)).rejects.toThrow("Normal: scale must satisfy the constraint greater_than(0)");
    expect(await use(false)).toEqual([1, 1]);
  });
});

test("a value outside the support, and a shape that is no list, are errors", () => {
  expect(() => new D.Poisson(2).log_prob(1.5)).toThrow(
    "Poisson: the value must satisfy the constraint nonnegative_integer",
  );
  expect(() => new D.Normal(0, 1).sample(5)).toThrow("sample_shape must be a list of sizes");
  expect(() => new D.Normal(0)).toThrow("the argument scale is missing");
  expect(() => new D.Poisson(2).rsample()).toThrow("Poisson has no rsample");
});

test("a subclass's own divergence is found first", async () => {
  class Wide extends D.Normal {}
  D.register_kl(Wide, D.Normal, (p, q) => p.loc.sub(q.loc));
  await expectClose(D.kl_divergence(new Wide(5, 1), new D.Normal(2, 1)), 3);
  await expectClose(D.kl_divergence(new D.Normal(5, 1), new Wide(2, 1)), 4.5);
});
