/** Hooks on the nodes of the autograd graph, and on the tensors that they save. */
import { memoize } from "../../core/cache.ts";
import {
  aliasOf,
  collectSaved,
  type GradNode,
  release,
  retain,
  SavedTensor,
  type Steps,
  type Tensor,
} from "../../host/index.ts";
import { Owned, type PythonFunction } from "../bridge/values.ts";
import { dropWith, type Services } from "../bridge/work.ts";

type Gradients = readonly (Tensor | null | undefined)[];

/** What autograd has saved since Python last asked. */
class SavedList {
  readonly saved: SavedTensor[] = [];
  readonly outer = collectSaved(this.saved);
}

/** The savings of one view of a storage, which Python packs once. */
class SavedGroup {
  readonly members: SavedTensor[] = [];
}

export const savedTensorServices = {
  beginSaving: () => new SavedList(),
  endSaving: ({ outer }: SavedList) => void collectSaved(outer),
  /** Each new group with its tensor. */
  takeSaved({ saved }: SavedList) {
    const groups = new Map<string, SavedGroup>();
    for (const each of saved.splice(0).filter(({ isPackable }) => isPackable)) {
      const key = [each.storage.serial, each.offset, each.geometry.sizes, each.geometry.strides].join(" ");
      memoize(groups, key, () => new SavedGroup()).members.push(each);
    }
    return new Owned([...groups.values()].map((group) => [group, aliasOf(group.members[0])]));
  },
  /** From now on a write to any of them copies it first. */
  protectSaved({ saved }: SavedList) {
    for (const each of saved.splice(0)) if (each.isPackable) each.survivesWrites(() => true);
  },
  /** The backward pass calls `unpack` when it needs the elements. Python keeps it until nothing can. */
  evictSaved({ members }: SavedGroup, unpack: PythonFunction) {
    const open = new Set(members);
    for (const each of members) {
      each.evict(unpack);
      const releaseElements = each.release.bind(each);
      each.release = () => {
        releaseElements();
        if (open.delete(each) && open.size === 0) this.dropped.push(unpack.id);
      };
    }
  },
  restoreSaved({ members }: SavedGroup, tensor: Tensor) {
    const outer = collectSaved(undefined);
    const source = new SavedTensor(tensor);
    collectSaved(outer);
    for (const each of members) each.restore(source);
    source.release();
  },

  /** `hook` gets the outputs' gradients before the node runs, and the inputs' too afterwards. It gives what to go on with. */
  hookNode(node: GradNode, hook: PythonFunction) {
    const backward = node.backward.bind(node);
    const hold = (grads: Gradients): (Tensor | null)[] => grads.map((grad) => (grad ? retain(grad) : null));
    const drop = (grads: Gradients): void => grads.forEach((grad) => grad && release(grad));
    node.backward = function* (given, callGraph): Steps<Gradients> {
      const grads = hold((yield { callee: hook, args: [given, null] }) as Gradients);
      let results: Gradients = [];
      try {
        const outcome = backward(grads, callGraph);
        const found = "length" in outcome ? outcome : yield* outcome;
        results = node.isPrivate ? found : hold(found);
        const replaced = (yield { callee: hook, args: [grads, results] }) as Gradients;
        return node.isPrivate ? hold(replaced) : replaced;
      } finally {
        drop([...grads, ...results]);
      }
    };
    dropWith(this, [node], hook);
  },
} satisfies Services;
