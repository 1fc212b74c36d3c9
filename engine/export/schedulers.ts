/** Learning-rate schedulers as PyTorch's own, at the epoch that they have reached. */
import { lr_scheduler, type Optimizer } from "../torch/optim/index.ts";
import { rateOf } from "../torch/optim/rate.ts";
import { cannotExport, Code, indent, literal, namer } from "./python.ts";

type Scheduler = lr_scheduler.LRScheduler;

export interface Schedule {
  readonly scheduler: Scheduler;
  /** How many of the optimizer's steps make one of its epochs, and how many of this epoch's have been taken. */
  readonly interval: number;
  readonly taken: number;
}

/** The arguments of each, which are its fields too. */
const ARGUMENTS: Readonly<Record<string, string>> = {
  LambdaLR: "lr_lambda",
  MultiplicativeLR: "lr_lambda",
  StepLR: "step_size gamma",
  MultiStepLR: "milestones gamma",
  ExponentialLR: "gamma",
  ConstantLR: "factor total_iters",
  LinearLR: "start_factor end_factor total_iters",
  PolynomialLR: "total_iters power",
  CosineAnnealingLR: "T_max eta_min",
  CosineAnnealingWarmRestarts: "T_0 T_mult eta_min",
  OneCycleLR: `max_lr total_steps pct_start anneal_strategy cycle_momentum base_momentum max_momentum div_factor
    final_div_factor three_phase`,
  CyclicLR: `base_lr max_lr step_size_up step_size_down mode gamma scale_fn scale_mode cycle_momentum base_momentum
    max_momentum`,
};
const PROGRESS = ["last_epoch", "_step_count", "base_lrs", "T_i", "T_cur"];
/** How far past its present epoch a function of the epoch is tabulated. */
const TABULATED_EPOCHS = 100_000;

const TABULATED = `def tabulated(index: int) -> Callable[[int], float]:
    """Stands for a JavaScript function of the epoch. Write it in Python to go past its table."""
    table = json.loads((FOLDER / "schedules.json").read_text())[index]

    def factor(epoch: int) -> float:
        if epoch >= len(table) or table[epoch] is None:
            raise ValueError(f"schedules.json has no factor for epoch {epoch}")
        return table[epoch]

    return factor`;

/** Those that it steps. */
export const partsOf = (scheduler: Scheduler): readonly Scheduler[] =>
  (Reflect.get(scheduler, "_schedulers") as Scheduler[] | undefined) ?? [];

function tabulate(factor: (epoch: number) => number, length: number): number[] {
  const table: number[] = [];
  try {
    while (table.length < length) table.push(factor(table.length));
  } catch {
    // It has no value from here on, and train.py says so if it gets that far.
  }
  return table.slice(0, table.findLastIndex(Number.isFinite) + 1);
}

const list = (items: readonly string[]): string => `[${items.join(", ")}]`;

export class SchedulerWriter {
  /** The contents of schedules.json. */
  readonly tables: number[][] = [];
  private readonly made: string[] = [];
  private readonly resumed: string[] = [];
  private readonly names: string[];
  private readonly name = namer(["optimizer", "resume"]);
  private cyclesMomentum = false;

  constructor(
    private readonly optimizer: Optimizer,
    private readonly schedules: readonly Schedule[],
  ) {
    this.names = schedules.map(({ scheduler }) => this.add(scheduler));
  }

  private print(value: unknown, { last_epoch }: Scheduler): string {
    const other = (leaf: unknown): string | undefined =>
      typeof leaf === "function"
        ? `tabulated(${this.tables.push(tabulate(leaf as () => number, last_epoch + 1 + TABULATED_EPOCHS)) - 1})`
        : undefined;
    return Array.isArray(value) ? list(value.map((item) => literal(item, other))) : literal(value, other);
  }

  /** Gives the name of its variable. */
  private add(scheduler: Scheduler): string {
    const [kind] = Object.entries(lr_scheduler).find(([, candidate]) => candidate === scheduler.constructor) ?? [];
    if (!kind) throw cannotExport(`PyTorch has no scheduler ${scheduler.constructor.name}: write it as a LambdaLR`);
    if (kind === "ReduceLROnPlateau")
      throw cannotExport("ReduceLROnPlateau follows a metric that the script computes outside the step");
    const parts = list(partsOf(scheduler).map((part) => this.add(part)));
    const fields = (names: readonly string[]): string[] =>
      names.flatMap((name) => {
        const value: unknown = Reflect.get(scheduler, name);
        return value === null || value === undefined ? [] : [`${name}=${this.print(value, scheduler)}`];
      });
    const args =
      kind === "ChainedScheduler"
        ? [parts]
        : kind === "SequentialLR"
          ? ["optimizer", parts, this.print(Reflect.get(scheduler, "_milestones"), scheduler)]
          : ["optimizer", ...fields(ARGUMENTS[kind].split(/\s+/))];
    const name = this.name("scheduler");
    this.made.push(`${name} = lr_scheduler.${kind}(${args.join(", ")})`);
    this.resumed.push(`${name}.__dict__.update(${fields(PROGRESS).join(", ")})`);
    this.cyclesMomentum ||= Reflect.get(scheduler, "cycle_momentum") === true;
    return name;
  }

  /** `make_schedulers`, and what it needs. */
  definitions(): string[] {
    const rates = this.optimizer.param_groups.map((group, at) => {
      const moving = ["lr", ...(this.cyclesMomentum ? ["betas", "momentum"] : [])].filter((name) => name in group);
      return `optimizer.param_groups[${at}].update(${moving.map((name) => `${name}=${literal(name === "lr" ? rateOf(group.lr) : group[name])}`).join(", ")})`;
    });
    const overdue = this.names.filter((_, at) => this.schedules[at].taken === this.schedules[at].interval);
    const entries = this.schedules.map(({ interval, taken }, at) =>
      literal([new Code(this.names[at]), interval, taken % interval && new Code(`${taken} if resume else 0`)]),
    );
    const body = [
      `"""Each scheduler, the steps in one of its epochs, and how many of those have been taken."""`,
      ...this.made,
      "if resume:",
      ...indent([...this.resumed, ...rates, ...overdue.map((name) => `${name}.step()`)]),
      `return ${list(entries)}`,
    ];
    const head =
      "def make_schedulers(optimizer: torch.optim.Optimizer, resume: bool) -> list[tuple[lr_scheduler.LRScheduler, int, int]]:";
    return [...(this.tables.length > 0 ? [TABULATED] : []), [head, ...indent(body)].join("\n")];
  }

  /** How many more steps can be taken: OneCycleLR ends. */
  get stepsLeft(): number {
    const left = this.schedules.map(({ scheduler, interval, taken }) =>
      scheduler instanceof lr_scheduler.OneCycleLR
        ? Math.max(((scheduler.total_steps ?? 0) - scheduler.last_epoch) * interval - taken, 0)
        : Infinity,
    );
    return Math.min(...left);
  }
}
