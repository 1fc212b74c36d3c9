/** Decides whether an edited kernel computes what the original does. */
import {
  type Agreement,
  compareOutputs,
  largestDifference,
  type Output,
  perturb,
  poisonFor,
  toleranceFor,
  withTrial,
} from "../core/compare.ts";
import type { DType } from "../core/dtype.ts";
import { IndexError } from "../core/errors.ts";
import { decodeElements, encodeElements, HOST_ARRAYS, type HostArray } from "../core/host-array.ts";
import type { DeviceBuffer, Launch as WholeLaunch, Runtime } from "../backend/runtime/backend.ts";
import { bytesOfTemporary, type Temporary } from "../backend/runtime/webgpu/shader.ts";

export interface Content {
  readonly dtype: DType;
  readonly data: HostArray;
}

type Launch = Pick<WholeLaunch, "run">;

/** What the script gave one launch. */
export interface Inputs {
  readonly contents: readonly Content[];
  readonly scalars: readonly (number | bigint)[];
}

interface Original {
  readonly launch: Launch;
  /** Positions among the inputs. */
  readonly written: readonly number[];
  /** Buffers that follow the inputs in each launch. */
  readonly scratch: readonly Temporary[];
}

/** One kernel adds far less rounding than a whole function does. */
const FLOAT32_TOLERANCE = 1e-4;

function poisoned(dtype: DType, count: number, round: number): Content {
  const [value] = dtype === "bool" ? [poisonFor(dtype, round)] : encodeElements([poisonFor(dtype, round)], dtype);
  return { dtype, data: new HOST_ARRAYS[dtype](count).fill(value as never) };
}

function perturbed({ dtype, data }: Content, seed: number): Content {
  const values = perturb(decodeElements(data.slice(), dtype), dtype, seed);
  return { dtype, data: data instanceof Uint16Array ? encodeElements(values, dtype) : values };
}

const outputOf = ({ dtype, data }: Content): Output => ({ dtype, values: decodeElements(data, dtype) });

/** An index out of range is a result like another. */
function undefinedIfOutOfRange(error: unknown): undefined {
  if (error instanceof IndexError) return undefined;
  throw error;
}

interface Expectation {
  readonly contents: readonly Content[];
  readonly outputs: readonly Output[];
  readonly trial?: Agreement["trial"];
}

/** Buffers of its own for one launch of a kernel, and what the original makes of several fillings of them. */
export class Racetrack {
  private readonly buffers: DeviceBuffer[];
  private readonly inputs: readonly Content[];
  private readonly scalars: Inputs["scalars"];
  private readonly written: readonly number[];
  private expectations: Promise<Expectation[]> | undefined;

  constructor(
    private readonly runtime: Runtime,
    readonly original: Original,
    { contents, scalars }: Inputs,
  ) {
    this.inputs = contents;
    this.scalars = scalars;
    this.written = original.written;
    this.buffers = contents.map(({ data, dtype }) => runtime.allocate(data.length, dtype));
    for (const size of original.scratch)
      this.buffers.push(runtime.allocate(bytesOfTemporary(size, this.buffers) / 4, "float32"));
  }

  run(launch: Launch): void {
    launch.run(this.buffers, this.scalars, 0);
  }

  /** Fills every buffer afresh. */
  load(contents = this.inputs): void {
    const scratch = this.buffers.slice(contents.length).map(({ bytes }) => poisoned("float32", bytes / 4, 0));
    for (const [position, { dtype, data }] of [...contents, ...scratch].entries()) {
      this.runtime.upload(this.buffers[position], dtype, data);
    }
  }

  /** What the written buffers hold after one launch on these contents. */
  async resultOf(launch: Launch, contents = this.inputs): Promise<Content[] | undefined> {
    this.load(contents);
    const read = async (position: number): Promise<Content> => {
      const { dtype, data } = contents[position];
      return { dtype, data: await this.runtime.download(this.buffers[position], dtype, 0, data.length) };
    };
    const result = async (): Promise<Content[]> => (this.run(launch), Promise.all(this.written.map(read)));
    return result().catch(undefinedIfOutOfRange);
  }

  /** On the script's inputs, then on the state that this leaves, then on perturbed inputs. */
  async check(edited: Launch): Promise<Agreement> {
    const tolerance = toleranceFor(
      this.inputs.map(({ dtype }) => dtype),
      FLOAT32_TOLERANCE,
    );
    let verdict: Agreement = { agrees: true, error: 0 };
    for (const { contents, outputs, trial } of await (this.expectations ??= this.expect())) {
      const result = await this.resultOf(edited, contents);
      const next = compareOutputs(outputs, result?.map(outputOf) ?? [], tolerance);
      verdict = trial ? withTrial(verdict, trial, next) : next;
      if (!verdict.agrees) break;
    }
    return verdict;
  }

  /** The written buffers whose content the kernel does not depend on. Only trying tells them from those it updates. */
  private async findPureOutputs(original: Launch, clean: readonly Content[]): Promise<Set<number>> {
    const pure = new Set<number>();
    for (const position of this.written) {
      const { dtype, data: initial } = this.inputs[position];
      const poison = poisoned(dtype, initial.length, 0);
      const result = await this.resultOf(original, this.inputs.with(position, poison));
      const isUnmoved = ({ data }: Content, output: number): boolean => {
        const expected = clean[output].data;
        if (this.written[output] !== position)
          return !largestDifference(outputOf(clean[output]), outputOf({ ...clean[output], data }));
        for (let index = 0; index < data.length; index++) {
          const isUntouched = data[index] === poison.data[index] && Object.is(expected[index], initial[index]);
          if (!isUntouched && !Object.is(data[index], expected[index])) return false;
        }
        return true;
      };
      if (result?.every(isUnmoved)) pure.add(position);
    }
    return pure;
  }

  private async expect(): Promise<Expectation[]> {
    const { inputs, written } = this;
    const original = this.original.launch;
    const clean = await this.resultOf(original);
    if (!clean) throw new IndexError("The original kernel meets an index out of range on the script's inputs.");
    const pure = await this.findPureOutputs(original, clean);
    const fillings: [Agreement["trial"], (input: Content, position: number) => Content][] = [
      [undefined, (input) => input],
      ["a later call", (input, position) => clean[written.indexOf(position)] ?? input],
      ["perturbed inputs", perturbed],
    ];
    const expectations: Expectation[] = [];
    for (const [round, [trial, fill]] of fillings.entries()) {
      const contents = inputs.map((input, position) =>
        pure.has(position) ? poisoned(input.dtype, input.data.length, round) : fill(input, position),
      );
      const outputs = (await this.resultOf(original, contents))?.map((content, output) => {
        const position = written[output];
        return { ...outputOf(content), before: pure.has(position) ? undefined : outputOf(contents[position]).values };
      });
      if (outputs) expectations.push({ contents, outputs, trial });
    }
    return expectations;
  }
}
