/** What a script does around one optimizer, and whether `train.py` can do the same. */
import type { lr_scheduler, Optimizer } from "../../torch/optim/index.ts";
import { compositeOf } from "../../torch/tensor/composite.ts";
import { isTensor, type Tensor } from "../../torch/tensor/index.ts";
import type { Clipping, Update } from "../optimizer.ts";
import { cannotExport } from "../python.ts";
import { partsOf, type Schedule } from "../schedulers.ts";
import type { Pass } from "./passes.ts";

/** A DTensor's shards, or the tensor itself. */
export const shardsOf = (tensor: Tensor): readonly Tensor[] => compositeOf(tensor)?.parts ?? [tensor];
export const gradientsOf = (parameter: Tensor): Tensor[] =>
  shardsOf(parameter).flatMap(({ accumulated }) => accumulated ?? []);

type Clipped = Clipping & { readonly parameters: readonly Tensor[] };

/** All that led to one step of the optimizer. */
interface Turn {
  passes: Pass[];
  clippings: Clipped[];
  /** The parameters that still had gradients when it began. */
  stale: Tensor[];
  /** Why it cannot be exported. */
  fault?: string;
}

/** When a scheduler was stepped, in steps of the optimizer. */
interface Cadence {
  readonly scheduler: lr_scheduler.LRScheduler;
  readonly born: number;
  epoch: number;
  last: number;
  ticks: number;
  /** The steps between two ticks, and before the first. */
  readonly gaps: Set<number>;
  lead: number;
}

/** The latest turns give the batches, and must be alike. */
const KEPT_TURNS = 10;
const MAX_PASSES = 1024;

/** Changes when the setting does. A rate may be a tensor on a GPU. */
const stateOf = (setting: unknown): string =>
  isTensor(setting) ? `${setting.storage.serial} ${setting.storage.version}` : String(setting);
const newTurn = (): Turn => ({ passes: [], clippings: [], stale: [] });
const shapesOf = ({ passes }: Turn): string =>
  passes.map(({ batch }) => batch.map(({ shape }) => shape).join(";")).join("|");
const bulkOf = ({ passes }: Turn): number =>
  passes.flatMap(({ batch }) => batch).reduce((sum, tensor) => sum + tensor.numel(), passes.length);
const clippingOf = ({ clippings }: Turn): string => clippings.map(({ limit, order }) => `${limit} ${order}`).join();

function checkAlike(reference: Pass, other: Pass): void {
  const differing = [...reference.keys, ...other.keys.slice(reference.keys.length)].find(
    (key, at) => key !== other.keys[at] || key !== reference.keys[at],
  );
  if (differing)
    throw cannotExport(
      `its loss is not computed alike from one backward pass to the next: see the call of ${differing.split(" ")[0]}`,
    );
}

function scheduleOf({ scheduler, last, gaps, lead }: Cadence, steps: number): Schedule {
  const [interval = Math.max(lead, 1)] = gaps;
  if (gaps.size > 1 || !(interval > 0) || steps - last > interval)
    throw cannotExport(`${scheduler.constructor.name} is not stepped once in every so many steps of its optimizer`);
  return { scheduler, interval, taken: steps - last };
}

export class Loop {
  /** The clock at its first backward pass, and at its last step. */
  began = Infinity;
  stepped = -1;
  private steps = 0;
  private turn = newTurn();
  private turns: Turn[] = [];
  private cadences: Cadence[] = [];
  private settings: string[] | undefined;

  constructor(readonly optimizer: Optimizer) {}

  get parameters(): Tensor[] {
    return this.optimizer.param_groups.flatMap(({ params }) => params);
  }

  trains(parameters: ReadonlySet<Tensor>): boolean {
    return this.parameters.some((parameter) => parameters.has(parameter));
  }

  /** `stale` are the pass's parameters that have gradients already. */
  notePass(pass: Pass, stale: readonly Tensor[]): void {
    const { turn } = this;
    // `zero_grad` has dropped what came before.
    if (!this.trains(new Set(stale))) Object.assign(turn, { passes: [], clippings: [] });
    if (turn.passes.length === 0) turn.stale = [...stale];
    if (turn.clippings.length > 0) this.refuse("it clips the gradients between two backward passes");
    if (turn.passes.length < MAX_PASSES) turn.passes.push(pass);
    else this.refuse(`it adds up the gradients of more than ${MAX_PASSES} backward passes`);
  }

  noteClipping(clipping: Clipped): void {
    this.turn.clippings.push(clipping);
  }

  noteScheduler(scheduler: lr_scheduler.LRScheduler): void {
    this.cadences.push({
      scheduler,
      born: this.steps,
      epoch: NaN,
      last: this.steps,
      ticks: 0,
      gaps: new Set(),
      lead: 0,
    });
  }

  /** It holds only if the optimizer steps again. */
  refuse(fault: string): void {
    if (this.steps > 0 || this.turn.passes.length > 0) this.turn.fault ??= fault;
  }

  noteStep(clock: number): void {
    const isScheduled = this.noteEpochs();
    const groups = this.optimizer.param_groups;
    const settings = groups.flatMap((group) =>
      Object.keys(this.optimizer.defaults).map((name) => `${name} ${stateOf(group[name])}`),
    );
    const changed = this.settings?.find((setting, at) => setting !== settings[at]);
    if (changed && !isScheduled)
      this.refuse(
        `it sets the optimizer's ${changed.split(" ")[0]} by hand between steps: use a scheduler, such as LambdaLR`,
      );
    this.settings = settings;
    this.began = Math.min(this.began, this.turn.passes[0]?.order ?? clock);
    this.stepped = clock;
    this.steps++;
    this.turns = [...this.turns, this.turn].slice(-KEPT_TURNS);
    this.turn = newTurn();
  }

  /** Whether a scheduler has been made or stepped since the last step. */
  private noteEpochs(): boolean {
    const parts = this.cadences.flatMap(({ scheduler }) => partsOf(scheduler));
    this.cadences = this.cadences.filter(({ scheduler }) => !parts.includes(scheduler));
    const moved = this.cadences.filter(({ scheduler, epoch }) => scheduler.last_epoch !== epoch);
    for (const cadence of moved) {
      const advance = cadence.scheduler.last_epoch - cadence.epoch;
      cadence.epoch = cadence.scheduler.last_epoch;
      // It is seen for the first time.
      if (Number.isNaN(advance)) continue;
      const gap = advance === 1 ? this.steps - cadence.last : NaN;
      if (cadence.ticks++ > 0 || advance !== 1) cadence.gaps.add(gap);
      else cadence.lead = gap;
      cadence.last = this.steps;
    }
    return moved.length > 0;
  }

  /** For an optimizer that has not stepped yet: its schedulers are taken to follow each step. */
  unstarted(): Update {
    this.noteEpochs();
    const schedules = this.cadences.map(({ scheduler }) => ({ scheduler, interval: 1, taken: 0 }));
    return { optimizer: this.optimizer, schedules, clippings: [], accumulation: 1 };
  }

  /** The passes of its latest steps, and what follows each step's. */
  finish(): { passes: Pass[]; update: Update } {
    this.noteEpochs();
    const fault = this.turns.find((turn) => turn.fault)?.fault;
    if (fault) throw cannotExport(fault);
    // What was computed once, before the loop, looks like a part of its first step.
    const [first, second] = this.turns.map(({ passes }) => passes.at(0)?.keys.length);
    if (this.steps > 1 && this.steps === this.turns.length && first !== second) this.turns.shift();
    // An epoch's last batch may be smaller.
    const reference = this.turns.reduce((best, turn) => (bulkOf(turn) >= bulkOf(best) ? turn : best));
    if (reference.passes.length === 0) throw cannotExport("its optimizer gets gradients that no backward() has made");
    const turns = this.turns.filter((turn) => shapesOf(turn) === shapesOf(reference));
    const passes = turns.flatMap((turn) => turn.passes);
    for (const pass of passes) checkAlike(reference.passes[0], pass);
    if (turns.some((turn) => clippingOf(turn) !== clippingOf(reference)))
      throw cannotExport("it does not clip the gradients alike in each step");
    const affected = new Set([...this.parameters, ...reference.clippings.flatMap(({ parameters }) => parameters)]);
    if (reference.stale.some((parameter) => affected.has(parameter)))
      throw cannotExport("it keeps gradients from one step to the next: call zero_grad()");
    // One that has not been stepped since another was made belongs to an earlier phase.
    const running = this.cadences.filter(
      ({ ticks, born, last }) => ticks > 0 && !this.cadences.some((other) => other.born > born && other.born >= last),
    );
    const update = {
      optimizer: this.optimizer,
      schedules: running.map((cadence) => scheduleOf(cadence, this.steps)),
      clippings: reference.clippings,
      accumulation: reference.passes.length,
    };
    return { passes, update };
  }
}
