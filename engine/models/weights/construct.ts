/** Constructs a model with no memory for the weights that a checkpoint is about to give. */
import { leavesOf } from "../../core/tree.ts";
import type { Observer, Storage } from "../../host/index.ts";
import { type nn, Tensor } from "../../index.ts";
import { skippingInit } from "../../torch/nn/skip-init.ts";
import { withModes } from "../../torch/tensor/blocks.ts";
import { tiedNames } from "../checkpoint-keys.ts";

export interface Hollow<M> {
  readonly model: M;
  /** For each call of `torch.empty` in turn, where its tensor lies. */
  readonly empties: readonly { readonly storage: Storage; readonly shape: string }[];
}

/**
 * Layers make their weights with `torch.empty`, and those go to the meta device, but for the calls that `isReal` picks.
 * What a constructor computes, such as a table in a buffer, is there as usual.
 */
function diverting<M>(create: () => M, isReal: (call: number) => boolean): Hollow<M> {
  const empties: Hollow<M>["empties"][number][] = [];
  const observer: Observer = {
    callModule: (_module, _args, run) => run(),
    callBackward: (_roots, _grads, run) => run(),
    noteOptimizer() {},
    noteStep() {},
    noteScheduler() {},
    notePlan() {},
    callOperator(call, next) {
      if (call.form.record.name !== "empty") return next(call);
      const made = next(isReal(empties.length) ? call : { ...call, device: "meta" }) as Tensor;
      empties.push({ storage: made.storage, shape: made.shape.join() });
      return made;
    },
  };
  return { model: withModes({ observer }, create), empties };
}

/** Nothing is initialised. */
export function constructHollow<M>(create: () => M): Hollow<M> {
  try {
    return skippingInit(() => diverting(create, () => false));
  } catch (error) {
    // The constructor computes with its weights.
    if (!(error instanceof Error && error.message.includes("meta"))) throw error;
    return { model: skippingInit(create), empties: [] };
  }
}

export function freeModel(model: nn.Module): void {
  for (const tensor of [...model.parameters(), ...model.buffers()]) tensor.dispose();
}

/** The model, constructed once more if any tensor that is not `loaded` needs memory or its initial values. */
export function withInitialValues<M extends nn.Module>(
  { model, empties }: Hollow<M>,
  create: () => M,
  loaded: ReadonlySet<string>,
): M {
  const state = Object.entries(model.state_dict({ keep_vars: true }));
  const covered = new Set(state.flatMap(([name, { storage }]) => (loaded.has(name) ? [storage] : [])));
  const fields = model.modules().flatMap((module) => leavesOf(Object.values(module)));
  const others = fields.filter((leaf): leaf is Tensor => leaf instanceof Tensor && !covered.has(leaf.storage));
  const held = new Set(others.map(({ storage }) => storage));
  // A tensor may also be in a private field. The weight that a tie has replaced is not.
  const tiedShapes = tiedNames(model).map(([name]) => model.get_parameter(name).shape.join());
  const needed = empties.map(
    ({ storage, shape }) =>
      held.has(storage) || (storage.references > 0 && !covered.has(storage) && !tiedShapes.includes(shape)),
  );
  const isMissing = state.some(([name]) => !loaded.has(name) && !name.endsWith("num_batches_tracked"));
  const isDerived = others.some((x) => x.is_meta && !empties.some(({ storage }) => storage === x.storage));
  if (!isMissing && !isDerived && !needed.includes(true)) return model;
  freeModel(model);
  if (isDerived || empties.length === 0) return create();
  const again = diverting(create, (call) => needed[call]);
  if (again.empties.length === empties.length) return again.model;
  // A constructor whose calls differ from one time to the next cannot be followed.
  freeModel(again.model);
  return create();
}
