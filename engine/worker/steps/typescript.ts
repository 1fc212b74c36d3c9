/** Tells a watcher of a TypeScript script's calls. */
import { position } from "../../core/events.ts";
import { leavesOf } from "../../core/tree.ts";
import { isTensor, modes, retain, type Tensor } from "../../host/index.ts";
import { amp } from "../../index.ts";
import { yieldToHost } from "../../torch/api/inspect.ts";
import type { Module } from "../../torch/nn/index.ts";
import { withModes } from "../../torch/tensor/blocks.ts";
import { stepListener } from "../../torch/tensor/step-listener.ts";
import { track } from "../channel.ts";
import { discarding } from "../measure.ts";
import { Interruption, type Watcher } from "./watcher.ts";

const tensorsIn = (value: unknown): Tensor[] => leavesOf(value).filter(isTensor);

/** Takes over from the script, which has no loop of its own around this call. */
async function repeat(watcher: Watcher, module: Module, args: readonly unknown[], site: number): Promise<void> {
  const { grad, settings, device } = modes();
  tensorsIn(args).forEach(retain);
  await undefined;
  while (!watcher.isDone) {
    position.site = site;
    withModes({ grad, settings, device, scope: undefined }, () => discarding(() => module(...args)));
    if (watcher.wantsPause) await watcher.pause().then(yieldToHost);
  }
}

export function watchTypeScript(watcher: Watcher): void {
  const sizes = new WeakMap<Module, number>();
  const unscaled = new WeakMap<object, Tensor>();
  let isInside = false;
  let isRepeating = false;
  const interruptIfDone = (): void => {
    if (watcher.isDone && !isRepeating) throw new Interruption();
  };

  const { scale } = amp.GradScaler.prototype;
  amp.GradScaler.prototype.scale = function (this: amp.GradScaler, loss: Tensor) {
    const scaled = scale.call(this, loss as never);
    unscaled.set(scaled, loss);
    return scaled;
  } as unknown as typeof scale;

  stepListener.backward = ([root], run) => {
    const { site } = position;
    run();
    position.site = site;
    watcher.backward(unscaled.get(root) ?? root);
    interruptIfDone();
  };
  stepListener.callModule = (called, args, run) => {
    if (isInside) return run();
    const module = called as Module;
    if (!sizes.has(module))
      sizes.set(
        module,
        module.parameters().reduce((sum, each) => sum + each.numel(), 0),
      );
    const { site } = position;
    watcher.beginCall(module.constructor.name, sizes.get(module) ?? 0, modes().grad);
    interruptIfDone();
    isInside = true;
    let result: unknown;
    try {
      result = run();
    } finally {
      isInside = false;
    }
    if (!watcher.endCall(tensorsIn(result)) || isRepeating) return result;
    isRepeating = true;
    track(repeat(watcher, module, args, site));
    throw new Interruption();
  };
}
