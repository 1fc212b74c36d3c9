/** The steps of `vmap`, `vjp` and `jvp`, between which Python calls the user's function. */
import {
  isTransforming,
  modes,
  moveToScope,
  release,
  retain,
  type Tensor,
  Transform,
  type TransformOptions,
} from "../../host/index.ts";
import { Owned } from "../bridge/values.ts";
import { type Services, setModes, type Work } from "../bridge/work.ts";

/** What the transforms make for themselves. It goes when Python drops the last of them, and of their pullbacks. */
class Temporaries extends Set<Tensor> {
  users = 0;
  /** Python's own, to which a level may refer without a handle. */
  private readonly held = new Set<Tensor>();

  hold(tensors: readonly Tensor[]): void {
    for (const tensor of tensors) if (!this.held.has(tensor)) this.held.add(retain(tensor));
  }

  leave(): void {
    if (--this.users > 0) return;
    this.held.forEach(release);
    for (const tensor of [...this]) release(moveToScope(tensor, undefined));
  }
}

/** For the arguments of each call. */
export function holdForTransforms(tensors: readonly Tensor[]): void {
  const { temporaries } = modes();
  if (temporaries instanceof Temporaries) temporaries.hold(tensors);
}

class Running {
  readonly temporaries = (modes().temporaries as Temporaries | undefined) ?? new Temporaries();
  readonly isOutermost = !isTransforming();
  readonly transform: Transform;
  pull: ReturnType<Transform["pullback"]> | undefined;

  constructor(options: TransformOptions) {
    this.temporaries.users++;
    setModes({ temporaries: this.temporaries });
    this.transform = new Transform(options);
  }

  /** The tensors of a step are new or not, so all that it makes is collected. */
  step<T>(work: () => T): T {
    const { scope } = modes();
    setModes({ scope: this.temporaries });
    try {
      return work();
    } finally {
      setModes({ scope });
    }
  }

  dispose(): void {
    this.temporaries.leave();
  }
}

export const transformServices = {
  beginTransform: (options: TransformOptions) => new Running(options),
  wrap(running: Running, sources: Tensor[], tangents: Tensor[] | null) {
    running.temporaries.hold([...sources, ...(tangents ?? [])]);
    return running.step(() => sources.map((source, at) => running.transform.wrap(source, tangents?.[at])));
  },
  hasTensor: ({ transform }: Running, tensor: Tensor) => transform.has(tensor),
  fromTransform: (running: Running, how: "unwrap" | "unbatch" | "tangentOf", tensors: Tensor[]) =>
    running.step(() => tensors.map((tensor) => running.transform[how](tensor))),
  preparePullback(running: Running, outputs: Tensor[]) {
    running.pull = running.transform.pullback(outputs);
  },
  endTransform(running: Running, writesBack: boolean) {
    running.transform.end();
    try {
      if (writesBack) running.step(() => running.transform.writeBack());
    } finally {
      if (running.isOutermost) setModes({ temporaries: undefined });
    }
  },
  *pullBack(running: Running, grads: Tensor[]): Work {
    const { scope, temporaries } = modes();
    const made = (temporaries as Temporaries | undefined) ?? new Temporaries();
    made.hold(grads);
    setModes({ temporaries: made, scope: made });
    try {
      const found = yield* (running.pull as NonNullable<Running["pull"]>)(grads);
      for (const grad of found) if (grad) retain(grad);
      return new Owned(found);
    } finally {
      setModes({ scope, temporaries });
      if (!temporaries) made.leave();
    }
  },
} satisfies Services;
