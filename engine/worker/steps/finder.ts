/** Finds a script's step: the first `backward()` that comes round, or else the call of a model that does. */
import { StateError } from "../../core/errors.ts";
import { position } from "../../core/events.ts";
import type { FoundStep } from "../../protocol/index.ts";
import { report } from "../channel.ts";
import { Ending, type Watcher } from "./watcher.ts";

const TRAINING_ROUNDS = 3;
/** A shorter loop gives too few times, so its call is repeated. */
const INFERENCE_ROUNDS = 24;
/** A script that can train may evaluate for this long first. */
const PATIENCE_MILLISECONDS = 30_000;

interface Event {
  readonly kind: FoundStep["kind"];
  readonly site: number;
  readonly name: string;
  readonly parameters: number;
  /** Where its last occurrences are in the order of all. */
  readonly times: number[];
  count: number;
}

export class Finder extends Ending implements Watcher {
  readonly wantsPause = false;
  private readonly events = new Map<string, Event>();
  private order: Event[] = [];
  private looping: { readonly since: number; readonly step: FoundStep } | undefined;
  private found: FoundStep | undefined;

  constructor(private readonly mayTrain: boolean) {
    super();
  }

  beginCall(name: string, parameters: number): void {
    const event = this.note("inference", name, parameters);
    if (parameters > 0 && event.count === INFERENCE_ROUNDS)
      this.looping ??= { since: performance.now(), step: this.stepAt(event) };
    if (this.looping && (!this.mayTrain || performance.now() - this.looping.since > PATIENCE_MILLISECONDS)) this.end();
  }

  endCall = (): boolean => false;
  pause = async (): Promise<void> => undefined;

  backward(): void {
    const event = this.note("training", "", 0);
    if (event.count < TRAINING_ROUNDS) return;
    this.found ??= this.stepAt(event);
    this.end();
  }

  async finish(): Promise<void> {
    const models = [...this.events.values()].filter(({ parameters }) => parameters > 0);
    const [largest] = models.sort((a, b) => b.parameters - a.parameters);
    const step = this.found ?? this.looping?.step ?? (largest && this.repeated(largest));
    if (!step) throw new StateError("It neither calls backward() in a loop, nor an nn.Module that has parameters.");
    report({ type: "step", step });
  }

  private note(kind: Event["kind"], name: string, parameters: number): Event {
    const { site } = position;
    const key = `${kind} ${site} ${name}`;
    const event = this.events.get(key) ?? { kind, site, name, parameters, times: [], count: 0 };
    this.events.set(key, event);
    event.count++;
    if (event.times.push(this.order.push(event)) > TRAINING_ROUNDS) event.times.shift();
    return event;
  }

  /** A step is what both of the last two rounds had, which leaves out an evaluation now and then. */
  private stepAt({ kind, site, times: [first, second, third] }: Event): FoundStep {
    const earlier = new Set(this.order.slice(first, second));
    const events = [...new Set(this.order.slice(second, third))].filter((event) => earlier.has(event));
    return {
      kind,
      site,
      repeats: false,
      calls: events.filter(({ parameters }) => parameters > 0).map((event) => ({ site: event.site, name: event.name })),
      backwards: events.filter((event) => event.kind === "training").map((event) => event.site),
    };
  }

  private repeated({ site, name }: Event): FoundStep {
    return { kind: "inference", site, repeats: true, calls: [{ site, name }], backwards: [] };
  }
}
