/** Where the ranks of one `spawn` meet: it pairs their calls up, and notices when they never will. */
import { memoize } from "../../core/cache.ts";
import { StateError } from "../../core/errors.ts";
import { nameOfSite, position } from "../../core/events.ts";
import { withModes } from "../tensor/blocks.ts";
import { temporaries } from "../tensor/index.ts";
import { nameRanks, type ProcessGroup } from "./process-group.ts";

/** One rank's part in an exchange. */
export interface Arrival<T = unknown> {
  readonly rank: number;
  /** The call as its rank made it, for messages. */
  readonly label: string;
  /** What all who meet must agree on. */
  readonly terms: string;
  readonly payload: T;
}

export interface Ticket {
  readonly done: Promise<void>;
  completed: boolean;
  /** Whether its rank can do nothing until it is done. */
  awaited: boolean;
}

interface Waiting extends Arrival {
  readonly ticket: Ticket;
  readonly site: number;
  settle(error?: unknown): void;
}

interface Meeting {
  readonly ranks: readonly number[];
  readonly present: Map<number, Waiting>;
}

/** A rank that waits may also have other work under way, which gets this long to make its call. */
const GRACE_MILLISECONDS = 100;

function byLabel(arrivals: Iterable<Waiting>): string[] {
  const ranks = new Map<string, number[]>();
  for (const { label, rank, site } of arrivals)
    memoize(ranks, site === 0 ? label : `${label} at ${nameOfSite(site)}`, (): number[] => []).push(rank);
  return [...ranks].map(([label, callers]) => `${nameRanks(callers.sort((a, b) => a - b))} called ${label}`);
}

export class World {
  readonly groups = new Map<string, ProcessGroup>();
  /** Rejects at the first failure. */
  readonly failed: Promise<never>;
  private reject!: (error: unknown) => void;
  private failure: { readonly error: unknown } | undefined;
  /** The meetings that are not complete, oldest first, for each group and each pair of ranks. */
  private readonly channels = new Map<unknown, Meeting[]>();
  private readonly finished = new Set<number>();
  private timer: ReturnType<typeof setTimeout> | undefined;

  constructor(
    readonly group: ProcessGroup,
    /** Seconds without any call. */
    public timeout: number,
  ) {
    this.failed = new Promise((_, reject) => (this.reject = reject));
  }

  /** The n-th call of each of `ranks` on a channel meets the others' n-th. The last to come runs `exchange` for all. */
  meet<T>(channel: unknown, ranks: readonly number[], arrival: Arrival<T>, exchange: (payloads: T[]) => void): Ticket {
    if (this.failure) throw this.failure.error;
    const queue = memoize(this.channels, channel, (): Meeting[] => []);
    const meeting =
      queue.find(({ present }) => !present.has(arrival.rank)) ?? queue[queue.push({ ranks, present: new Map() }) - 1];
    let settle!: Waiting["settle"];
    const done = new Promise<void>((resolve, reject) => (settle = (error) => (error ? reject(error) : resolve())));
    // `spawn` reports the failure, also of a call that nobody awaits.
    done.catch(() => undefined);
    const ticket = { done, completed: false, awaited: false };
    meeting.present.set(arrival.rank, { ...arrival, ticket, settle, site: position.site });
    const present = [...meeting.present.values()];
    try {
      if (present.some(({ terms }) => terms !== arrival.terms))
        throw new StateError(`the ranks' calls do not match: ${byLabel(present).join(", but ")}`);
      if (present.length === ranks.length) {
        const payloads = ranks.map((rank) => meeting.present.get(rank)?.payload as T);
        withModes({ grad: false, capture: undefined, settings: {} }, () => temporaries(() => exchange(payloads)));
        queue.splice(queue.indexOf(meeting), 1);
        for (const waiting of present) {
          waiting.ticket.completed = true;
          waiting.settle();
        }
      }
    } catch (error) {
      this.fail(error);
    }
    this.watch();
    return ticket;
  }

  private get open(): Meeting[] {
    return [...this.channels.values()].flat();
  }

  await(ticket: Ticket): Promise<void> {
    ticket.awaited = true;
    this.watch();
    return ticket.done;
  }

  finish(rank: number): void {
    this.finished.add(rank);
    if (this.finished.size === this.group.size() && this.open.length > 0) this.giveUp("the ranks have all returned");
    this.watch();
  }

  fail(error: unknown): void {
    if (this.failure) return;
    this.failure = { error };
    this.reject(error);
    for (const { present } of this.open) for (const waiting of present.values()) waiting.settle(error);
    this.channels.clear();
    clearTimeout(this.timer);
  }

  private watch(): void {
    clearTimeout(this.timer);
    const blocked = this.open.flatMap(({ present }) =>
      [...present.values()].filter(({ ticket }) => ticket.awaited).map(({ rank }) => rank),
    );
    if (blocked.length === 0) return;
    const isStuck = this.group.ranks.every((rank) => blocked.includes(rank) || this.finished.has(rank));
    const cause = isStuck ? "the ranks would wait for ever" : `nothing has happened for ${this.timeout} s`;
    const patience = isStuck ? GRACE_MILLISECONDS : Math.min(this.timeout * 1000, 2 ** 31 - 1);
    this.timer = setTimeout(() => this.giveUp(cause), patience);
  }

  private giveUp(cause: string): void {
    const accounts = this.open.map(({ ranks, present }) => {
      const missing = ranks.filter((rank) => !present.has(rank));
      const absent = (isFinished: boolean, excuse: string): string[] => {
        const some = missing.filter((rank) => this.finished.has(rank) === isFinished);
        return some.length > 0 ? [`${nameRanks(some)} ${excuse} the matching call`] : [];
      };
      const absences = [...absent(true, "returned without"), ...absent(false, "did not make")];
      return `${byLabel(present.values()).join(" and ")}, but ${absences.join(" and ")}`;
    });
    this.fail(new StateError(`${cause}: ${accounts.slice(0, 8).join("; ")}`));
  }
}
