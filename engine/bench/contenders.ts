import * as torch from "../index.ts";
import { Gpt } from "./gpt.ts";
import {
  CHECKED_STEPS,
  type GptProblem,
  LEARNING_RATE,
  type Precision,
  precisionOf,
  type Problem,
} from "./problems.ts";
import type { Contender, HostTensor, Inputs, Variants } from "./workload.ts";

const F = torch.nn.functional;
type Tensors = Record<string, torch.Tensor>;

export function upload({ shape, data }: HostTensor, dtype: Precision = "float32"): torch.Tensor {
  return torch.scope(() =>
    torch
      .tensor(data)
      .view(shape)
      .to(data instanceof Int32Array ? torch.int64 : dtype)
      .detach(),
  );
}

const finish = (): Promise<void> => torch.synchronize();

function disposeAll(tensors: Iterable<torch.Tensor | null | undefined>): void {
  for (const tensor of tensors) tensor?.dispose();
}

/** Times a function that gives one tensor. `owned` are freed with it. */
export function timedCall(call: () => torch.Tensor, owned: Iterable<torch.Tensor>): Contender {
  let last: torch.Tensor | undefined;
  return {
    run() {
      last?.dispose();
      last = torch.scope(call);
    },
    finish,
    result: async () => (await last?.array()) as Float32Array,
    dispose: () => disposeAll([last, ...owned]),
  };
}

/** The first `CHECKED_STEPS` losses of a training step, the first call's included. */
export function recordedSteps(step: () => Promise<number>): Pick<Contender, "run" | "result"> {
  const losses: number[] = [];
  const run = async (): Promise<void> => void losses.push(await step());
  const result = async (): Promise<number[]> => {
    while (losses.length < CHECKED_STEPS) await run();
    return losses.slice(0, CHECKED_STEPS);
  };
  return { run, result };
}

/** Times forward, backward, AdamW and the read of the loss. */
export function timedTraining(
  parameters: torch.Tensor[],
  lossOf: () => torch.Tensor,
  amp: boolean,
  compilesAll = false,
): Contender {
  const optimizer = new torch.optim.AdamW(parameters, { lr: LEARNING_RATE });
  const scaler = amp ? new torch.amp.GradScaler() : undefined;
  const body = (): torch.Tensor => {
    const value = scaler ? torch.autocast({ dtype: torch.float16 }, lossOf) : lossOf();
    optimizer.zero_grad();
    (scaler?.scale(value) ?? value).backward();
    if (scaler) scaler.step(optimizer);
    else optimizer.step();
    scaler?.update();
    return value.detach();
  };
  const train = compilesAll ? torch.compile(body) : body;
  const step = (): Promise<number> => {
    const loss = torch.scope(train);
    return (loss.item() as Promise<number>).finally(() => loss.dispose());
  };
  return { ...recordedSteps(step), finish, dispose: () => disposeAll(parameters.flatMap((p) => [p.grad, p])) };
}

type Preparation = (module: Gpt, tokens: torch.Tensor) => (...args: [torch.Tensor, torch.Tensor?]) => torch.Tensor;

const FOR_TRAINING: Record<string, Preparation> = {
  eager: (module) => module,
  compiled: (module) => torch.compile(module),
};
const WHOLE = "compiled, whole step";
const exported = (module: Gpt, tokens: torch.Tensor): ReturnType<Preparation> => torch.export(module, [tokens]);
const FOR_INFERENCE: Record<string, Preparation> = {
  ...FOR_TRAINING,
  exported,
  frozen: (module, tokens) => torch.jit.freeze(exported(module, tokens)),
};

function gptContender(problem: GptProblem, inputs: Inputs, prepare: Preparation, compilesAll: boolean): Contender {
  const { tokens, targets, ...weights } = Object.fromEntries(
    Object.entries(inputs).map(([name, input]) => [name, upload(input)]),
  );
  const module = new Gpt(problem.config);
  module.load_state_dict(weights);
  disposeAll(Object.values(weights));
  const model = prepare(module, tokens);
  const parameters = [...module.parameters()];
  if (problem.train)
    return timedTraining(parameters, () => model(tokens, targets), problem.dtype === "float16", compilesAll);
  return timedCall(() => torch.no_grad(() => model(tokens)), parameters);
}

function gradientOf(output: () => torch.Tensor, inputs: torch.Tensor[], grad: torch.Tensor): () => torch.Tensor {
  for (const input of inputs) input.requires_grad_();
  const kept = output();
  return () => torch.autograd.grad([kept], inputs, [grad], { retain_graph: true })[0] as torch.Tensor;
}

function callOf(problem: Exclude<Problem, GptProblem>, tensors: Tensors): () => torch.Tensor {
  const { a, b, q, k, v, x, w, grad } = tensors;
  switch (problem.kind) {
    case "matmul": {
      const [left, right] = [problem.transposed === "a" ? a.t() : a, problem.transposed === "b" ? b.t() : b];
      return () => left.matmul(right);
    }
    case "attention": {
      const attend = (): torch.Tensor => F.scaled_dot_product_attention(q, k, v, { is_causal: true });
      return problem.backward ? gradientOf(attend, [q, k, v], grad) : attend;
    }
    case "conv": {
      const convolve = (): torch.Tensor =>
        F.conv2d(x, w, null, { stride: problem.stride, padding: 1, groups: problem.groups });
      return problem.gradient ? gradientOf(convolve, [tensors[problem.gradient]], grad) : convolve;
    }
    case "softmax":
      return () => x.softmax(-1);
    case "copy":
      return () => x.clone();
  }
}

/** One operator is the same kernel in both modes, so only models are also timed compiled. */
export function variantsOf(problem: Problem, inputs: Inputs): Variants {
  if (problem.kind === "gpt") {
    const preparations = Object.entries(
      problem.train ? { ...FOR_TRAINING, [WHOLE]: FOR_TRAINING.eager } : FOR_INFERENCE,
    );
    return Object.fromEntries(
      preparations.map(([name, prepare]) => [name, () => gptContender(problem, inputs, prepare, name === WHOLE)]),
    );
  }
  const eager = (wrap = (call: () => torch.Tensor) => call): Contender => {
    const tensors = Object.fromEntries(
      Object.entries(inputs).map(([name, input]) => [name, upload(input, precisionOf(problem))]),
    );
    return timedCall(wrap(callOf(problem, tensors)), Object.values(tensors));
  };
  const { sdpa_kernel, SDPBackend } = torch.nn.attention;
  const math = (): Contender => eager((call) => () => sdpa_kernel(SDPBackend.MATH, call));
  return { eager: () => eager(), ...("againstMath" in problem && { math }) };
}
