import * as torch from "../../engine/index.ts";
import { construct } from "./lookup.ts";
import type { ModelFolder, Tensors } from "./model-folder.ts";
import { type Case, demand, type Settings } from "./suite.ts";

export interface NetworkDescription {
  readonly class: string;
  readonly optimizer: { readonly class: string; readonly args: object; readonly steps: number };
  readonly frozen: readonly string[];
  /** From the names in published checkpoints to those of the state dict, where they differ. */
  readonly published_keys?: Readonly<Record<string, string>>;
}

/** How to build and call the model of a folder. */
export interface Network<M extends torch.nn.Module = torch.nn.Module> {
  create(config: never): M;
  /** Gives `loss`, and each recorded output under its name. */
  run(model: M, inputs: Tensors): Tensors;
}

export const under = (prefix: string, tensors: Tensors): Tensors =>
  Object.fromEntries(
    Object.entries(tensors).flatMap(([key, tensor]) =>
      key.startsWith(prefix) ? [[key.slice(prefix.length), tensor]] : [],
    ),
  );

async function replay(folder: ModelFolder<NetworkDescription>, network: Network, { compile }: Settings): Promise<void> {
  const { optimizer: training, frozen, published_keys = {} } = folder.description;
  const model = network.create(folder.json("config.json"));
  const state = folder.load("model.safetensors");
  for (const [published, own] of Object.entries(published_keys)) {
    state[published] = state[own];
    Reflect.deleteProperty(state, own);
  }
  model.load_state_dict(state);
  const strange = Object.keys(model.state_dict()).filter(
    (key) => !(key in state) && !Object.values(published_keys).includes(key),
  );
  demand(strange.length === 0, `the library's state dict has no ${strange.join(", ")}`);
  for (const name of frozen) model.get_parameter(name).requires_grad_(false);
  const inputs = under("input.", folder.load("case.safetensors"));
  const eager = (): Tensors => network.run(model, inputs);
  const run = compile ? torch.compile(eager, { fullgraph: true }) : eager;
  const compareAll = async (prefix: string, find: (name: string) => unknown): Promise<void> => {
    for (const name of Object.keys(under(prefix, folder.recorded))) await folder.compare(prefix + name, find(name));
  };

  if (Object.keys(under("eval.", folder.recorded)).length > 0) {
    model.eval();
    const results = torch.no_grad(run);
    await compareAll("eval.", (name) => results[name]);
    model.train();
  }
  const optimizer = construct<torch.optim.Optimizer>(`optim.${training.class}`, model.parameters(), training.args);
  const losses: torch.Tensor[] = [];
  for (let step = 0; step < training.steps; step++) {
    optimizer.zero_grad();
    const results = run();
    losses.push(results.loss.detach());
    results.loss.backward();
    if (step === 0) {
      await compareAll("output.", (name) => results[name]);
      await folder.compare("loss", results.loss);
      await compareAll("grad.", (name) => model.get_parameter(name).grad);
      await compareAll("buffer.", (name) => model.get_buffer(name));
    }
    optimizer.step();
  }
  await folder.compare("losses", torch.stack(losses));
}

/** `networks` is keyed by the `class` of a folder's case.json. */
export function networkCases(folder: ModelFolder<NetworkDescription>, networks: Record<string, Network>): Case[] {
  const network = networks[folder.description.class];
  demand(network, `there is no model for the class ${folder.description.class}`);
  return [{ id: folder.name, run: (settings) => replay(folder, network, settings) }];
}
