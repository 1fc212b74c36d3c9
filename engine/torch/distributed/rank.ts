/** One rank's handle: `torch.distributed`'s calls, made as that rank. */
import { memoize } from "../../core/cache.ts";
import { check } from "../../core/errors.ts";
import { columnOf } from "../../core/tree.ts";
import { realize } from "../../host/index.ts";
import { handOut } from "../tensor/blocks.ts";
import { compositeOf } from "../tensor/composite.ts";
import { checkGiven, describeValue, keywords, Tensor } from "../tensor/index.ts";
import { type Backend, nameRanks, ProcessGroup } from "./process-group.ts";
import type { Ticket, World } from "./world.ts";
import * as torch from "../tensor/generated/torch.ts";

export const ReduceOp = { SUM: "sum", AVG: "avg", PRODUCT: "product", MIN: "min", MAX: "max" } as const;
export type ReduceOp = (typeof ReduceOp)[keyof typeof ReduceOp];

/** Await it, or its `wait()`. The tensors must be left alone until then. */
export interface Work extends PromiseLike<void> {
  wait(): Promise<void>;
  is_completed(): boolean;
}

export interface CollectiveOptions {
  /** All the ranks, by default. A rank outside the group does nothing. */
  group?: ProcessGroup | null;
  /** Lets the rank go on with other work, and `wait()` later. */
  async_op?: boolean;
}

export interface ReduceOptions extends CollectiveOptions {
  op?: ReduceOp;
}

type Reducing = [op?: ReduceOp | ReduceOptions, options?: CollectiveOptions];
type BroadcastOptions = CollectiveOptions & { src: number };

export interface MessageOptions {
  group?: ProcessGroup | null;
  tag?: number;
}

/** What a rank brings to a collective, and where its results go. */
interface Payload {
  readonly inputs: readonly Tensor[];
  readonly outputs: readonly Tensor[];
}

/** For each rank of the group, the values of its outputs. */
type Exchange = (inputs: readonly (readonly Tensor[])[]) => readonly (readonly Tensor[])[];

const COMBINERS = { sum: torch.add, avg: torch.add, product: torch.mul, min: torch.minimum, max: torch.maximum };

function reduce(tensors: readonly Tensor[], op: ReduceOp): Tensor {
  const total = tensors.reduce((a, b) => COMBINERS[op](a, b));
  return op === "avg" ? total.div(tensors.length) : total;
}

const show = ({ dtype, shape, device }: Tensor): string => `${dtype}[${shape.join(", ")}] on ${device}`;

export class Rank {
  private groupsMade = 0;

  /** @internal */
  constructor(
    /** @internal */
    readonly world: World,
    readonly rank: number,
  ) {}

  get world_size(): number {
    return this.world.group.size();
  }

  /** Its number within the group, or -1. */
  get_rank(group?: ProcessGroup | null): number {
    return (group ?? this.world.group).ranks.indexOf(this.rank);
  }

  get_world_size(group?: ProcessGroup | null): number {
    return this.get_rank(group) < 0 ? -1 : (group ?? this.world.group).size();
  }

  /** As in PyTorch, every rank makes every group, in the same order. */
  new_group(ranks?: readonly number[] | null, options: { backend?: Backend | null } = {}): ProcessGroup {
    const { backend = this.world.group.backend } = keywords<{ backend: Backend }>("new_group", ["backend"], [options]);
    const members = [...(ranks ?? this.world.group.ranks)].sort((a, b) => a - b);
    checkGiven(
      members.length > 0 &&
        members.every((rank, at) => this.world.group.ranks.includes(rank) && rank !== members[at - 1]),
      `new_group: expected different ranks from 0 to ${this.world_size - 1}`,
      ranks,
    );
    const group = memoize(this.world.groups, `${this.groupsMade++}`, () => new ProcessGroup(members, backend));
    check(
      group.ranks.join() === members.join(),
      () =>
        `new_group: rank ${this.rank} asks for ${nameRanks(members)} where another asked for ${nameRanks(group.ranks)}: every rank must make every group, in the same order`,
    );
    return group;
  }

  /** Overwrites `tensor` with the reduction of all the ranks'. */
  all_reduce(tensor: Tensor, ...rest: Reducing): Work {
    const { op, ...options } = this.reduceOptions("all_reduce", rest);
    return this.collective(`all_reduce(${op})`, { inputs: [tensor], outputs: [tensor] }, options, (all) => {
      const total = reduce(all.flat(), op);
      return all.map(() => [total]);
    });
  }

  /** Fills `tensor_list` with every rank's `tensor`. Their shapes may differ. */
  all_gather(tensor_list: readonly Tensor[], tensor: Tensor, options: CollectiveOptions = {}): Work {
    const outputs = this.list("all_gather", tensor_list, options);
    return this.collective("all_gather", { inputs: [tensor], outputs }, options, (all) => all.map(() => all.flat()));
  }

  /** The same, into one tensor: joined along the first dimension, or stacked. */
  all_gather_into_tensor(output_tensor: Tensor, input_tensor: Tensor, options: CollectiveOptions = {}): Work {
    const parts = this.parts("all_gather_into_tensor", output_tensor, input_tensor, options);
    return this.all_gather(parts, input_tensor, options);
  }

  /** Rank `i` gets the reduction of all the ranks' `input_list[i]`. */
  reduce_scatter(output: Tensor, input_list: readonly Tensor[], ...rest: Reducing): Work {
    const { op, ...options } = this.reduceOptions("reduce_scatter", rest);
    const inputs = this.list("reduce_scatter", input_list, options);
    return this.collective(`reduce_scatter(${op})`, { inputs, outputs: [output] }, options, (all) =>
      all.map((_, rank) => [reduce(columnOf(all, rank), op)]),
    );
  }

  reduce_scatter_tensor(output: Tensor, input: Tensor, ...rest: Reducing): Work {
    const options = this.reduceOptions("reduce_scatter_tensor", rest);
    return this.reduce_scatter(output, this.parts("reduce_scatter_tensor", input, output, options), options);
  }

  /** Overwrites `tensor` with that of rank `src`. */
  broadcast(tensor: Tensor, ...rest: [src: number | BroadcastOptions, options?: CollectiveOptions]): Work {
    const { src, ...options } = keywords<BroadcastOptions>("broadcast", ["src", "group", "async_op"], rest);
    const at = this.member("broadcast", "src", src, options);
    return this.collective(`broadcast(src=${src})`, { inputs: [tensor], outputs: [tensor] }, options, (all) =>
      all.map(() => all[at]),
    );
  }

  /** Rank `j`'s `output_tensor_list[i]` gets rank `i`'s `input_tensor_list[j]`. */
  all_to_all(
    output_tensor_list: readonly Tensor[],
    input_tensor_list: readonly Tensor[],
    options: CollectiveOptions = {},
  ): Work {
    const outputs = this.list("all_to_all", output_tensor_list, options);
    const inputs = this.list("all_to_all", input_tensor_list, options);
    return this.collective("all_to_all", { inputs, outputs }, options, (all) =>
      all.map((_, rank) => columnOf(all, rank)),
    );
  }

  barrier(options: CollectiveOptions = {}): Work {
    return this.collective("barrier", { inputs: [], outputs: [] }, options, (all) => all);
  }

  /** Done when rank `dst` has received it. */
  send(tensor: Tensor, dst: number, options: MessageOptions = {}): Work {
    return this.message("send", tensor, dst, options, false);
  }

  recv(tensor: Tensor, src: number, options: MessageOptions = {}): Work {
    return this.message("recv", tensor, src, options, false);
  }

  isend(tensor: Tensor, dst: number, options: MessageOptions = {}): Work {
    return this.message("send", tensor, dst, options, true);
  }

  irecv(tensor: Tensor, src: number, options: MessageOptions = {}): Work {
    return this.message("recv", tensor, src, options, true);
  }

  private reduceOptions(caller: string, args: readonly unknown[]): ReduceOptions & { op: ReduceOp } {
    const { op = "sum", ...options } = keywords<ReduceOptions>(caller, ["op", "group", "async_op"], args);
    checkGiven(Object.hasOwn(COMBINERS, op), `${caller}: op must be a ReduceOp`, op);
    return { ...options, op };
  }

  private groupOf({ group }: MessageOptions): ProcessGroup {
    check(
      !group || [...this.world.groups.values()].includes(group),
      "the group must come from new_group, within the same spawn",
    );
    return group ?? this.world.group;
  }

  private member(caller: string, role: string, rank: number | undefined, options: MessageOptions): number {
    const { ranks } = this.groupOf(options);
    check(
      ranks.includes(rank as number),
      () => `${caller} on rank ${this.rank}: ${role} must be one of ${nameRanks(ranks)}, but is ${describeValue(rank)}`,
    );
    return ranks.indexOf(rank as number);
  }

  private list(caller: string, tensors: readonly Tensor[], options: CollectiveOptions): readonly Tensor[] {
    const size = this.groupOf(options).size();
    checkGiven(
      Array.isArray(tensors) && tensors.length === size,
      `${caller} on rank ${this.rank}: expected an array of ${size} tensors`,
      tensors,
    );
    return tensors;
  }

  /** Views of `whole`, one like `part` for each rank. */
  private parts(caller: string, whole: Tensor, part: Tensor, options: CollectiveOptions): Tensor[] {
    const size = this.groupOf(options).size();
    check(
      whole instanceof Tensor && part instanceof Tensor && whole.numel() === size * part.numel(),
      () => `${caller} on rank ${this.rank}: ${describeValue(whole)} is not ${size} times ${describeValue(part)}`,
    );
    const stacked = whole.detach().view([size, ...part.shape]);
    return stacked.unbind();
  }

  private accept(caller: string, tensors: readonly Tensor[], group: ProcessGroup): void {
    for (const tensor of tensors) {
      checkGiven(
        tensor instanceof Tensor && !compositeOf(tensor),
        `${caller} on rank ${this.rank}: expected a plain tensor`,
        tensor,
      );
      check(
        group.serves(tensor.device),
        () =>
          `${caller} on rank ${this.rank}: the backend "${group.backend}" does not serve tensors on ${tensor.device}`,
      );
      realize(tensor, `${caller} was called`);
    }
  }

  private collective(name: string, payload: Payload, given: CollectiveOptions, exchange: Exchange): Work {
    const options = keywords<CollectiveOptions>(name, ["group", "async_op"], [given]);
    const group = this.groupOf(options);
    if (!group.ranks.includes(this.rank))
      return this.work({ done: Promise.resolve(), completed: true, awaited: false }, true);
    this.accept(name, [...payload.inputs, ...payload.outputs], group);
    const label = payload.inputs.length > 0 ? `${name} of ${[...new Set(payload.inputs.map(show))].join(", ")}` : name;
    const terms =
      name.startsWith("all_gather") || name === "all_to_all" ? name : `${name} ${payload.inputs.map(show).join()}`;
    const ticket = this.world.meet(group, group.ranks, { rank: this.rank, label, terms, payload }, (payloads) => {
      // Copies, since one rank's output may be another's input.
      const results = exchange(payloads.map(({ inputs }) => inputs.map((input) => input.clone())));
      const pairs = payloads.flatMap(({ outputs }, at) =>
        outputs.map((output, index) => ({ output, value: results[at][index], at, index })),
      );
      for (const { output, value, at, index } of pairs) {
        const source = results[at].length > 1 ? ` from rank ${group.ranks[index]}` : "";
        check(
          show(output) === show(value),
          () => `${name}: rank ${group.ranks[at]} has room for ${show(output)}, but gets ${show(value)}${source}`,
        );
      }
      for (const { output, value } of pairs) output.copy_(value);
    });
    return this.work(ticket, options.async_op === true);
  }

  private message(name: "send" | "recv", tensor: Tensor, peer: number, given: MessageOptions, isAsync: boolean): Work {
    const { tag = 0, ...options } = keywords<MessageOptions>(name, ["group", "tag"], [given]);
    this.member(name, name === "send" ? "dst" : "src", peer, options);
    this.member(name, "the caller", this.rank, options);
    check(peer !== this.rank, () => `${name}: rank ${peer} cannot exchange a message with itself`);
    const group = this.groupOf(options);
    this.accept(name, [tensor], group);
    const ranks = name === "send" ? [this.rank, peer] : [peer, this.rank];
    const label = `${name} of ${show(tensor)} ${name === "send" ? "to" : "from"} rank ${peer}${tag === 0 ? "" : ` with tag ${tag}`}`;
    const channel = `${[...this.world.groups.values()].indexOf(group)} ${ranks.join()} ${tag}`;
    const arrival = { rank: this.rank, label, terms: show(tensor), payload: tensor };
    const ticket = this.world.meet(channel, ranks, arrival, ([source, target]) => target.copy_(source));
    return this.work(ticket, isAsync);
  }

  private work(ticket: Ticket, isAsync: boolean): Work {
    const resumed = handOut(isAsync ? ticket.done : this.world.await(ticket));
    resumed.catch(() => undefined);
    return {
      wait: () => handOut(this.world.await(ticket)),
      is_completed: () => ticket.completed,
      then: (...handlers) => {
        void this.world.await(ticket);
        return resumed.then(...handlers);
      },
    };
  }
}
