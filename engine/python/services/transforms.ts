/** The steps of `vmap`, `vjp` and `jvp`, between which Python calls the user's function. */
import { leavesOf } from "../../core/tree.ts";
import {
  applyCustomRules,
  isTensor,
  isTransforming,
  modes,
  moveToScope,
  release,
  retain,
  type Steps,
  type Tensor,
  Transform,
  type TransformOptions,
} from "../../host/index.ts";
import { Owned, type PythonFunction } from "../bridge/values.ts";
import { type Services, setModes, type Work } from "../bridge/work.ts";

/** What the transforms make for themselves. It goes when Python drops the last of them, and of their pullbacks. */
class Temporaries extends Set<Tensor> {
  users = 0;
  readonly endings: (() => unknown)[] = [];
  /** Python's own, to which a level may refer without a handle. */
  private readonly held = new Set<Tensor>();

  hold(tensors: readonly Tensor[]): void {
    for (const tensor of tensors) if (!this.held.has(tensor)) this.held.add(retain(tensor));
  }

  leave(): void {
    if (--this.users > 0) return;
    for (const end of this.endings) end();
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

type Results = Steps<readonly (Tensor | null)[]>;

/** For steps that make temporaries, whether or not a transform is running. */
function* collecting(given: unknown, steps: () => Results): Work {
  const { scope, temporaries } = modes();
  const made = (temporaries as Temporaries | undefined) ?? new Temporaries();
  made.users++;
  made.hold(leavesOf(given).filter(isTensor));
  setModes({ temporaries: made, scope: made });
  try {
    return new Owned((yield* steps()).map((tensor) => tensor && retain(tensor)));
  } finally {
    setModes({ scope, temporaries });
    made.leave();
  }
}

/** Which outputs of a Function have a derivative is known only once its `forward` has run. */
class RulesInProgress {
  readonly varying: boolean[] = [];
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
  pullBack: ({ pull }: Running, grads: Tensor[]) => collecting(grads, () => (pull as NonNullable<typeof pull>)(grads)),

  holdForTransforms,
  customRules: () => new RulesInProgress(),
  setVarying: ({ varying }: RulesInProgress, flags: boolean[]) => void varying.splice(0, Infinity, ...flags),
  applyCustomRules(
    { varying }: RulesInProgress,
    name: string,
    functions: Record<"applyPlain", PythonFunction>,
    inputs: Tensor[],
  ) {
    const forget = (): unknown => this.dropped.push(...Object.values(functions).map(({ id }) => id));
    (modes().temporaries as Temporaries).endings.push(forget);
    return collecting(inputs, () => applyCustomRules({ name, varying, ...functions }, inputs));
  },
  runRule: (rule: (...args: unknown[]) => Results, args: unknown[]) => collecting(args, () => rule(...args)),
} satisfies Services;
