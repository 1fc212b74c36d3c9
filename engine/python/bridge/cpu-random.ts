/** Random numbers on the CPU, which in Python are those that PyTorch gives for the same seed. */
import { type DType, ELEMENT_BYTES, isFloat, isHalf } from "../../core/dtype.ts";
import { decodeElements, encodeElements, type HostArray } from "../../core/host-array.ts";
import type { Geometry } from "../../core/geometry.ts";
import { range } from "../../core/layout.ts";
import {
  type BoundCall,
  callOperator,
  default_generator,
  defaultDeviceName,
  deviceNamed,
  dispatch,
  fromHost,
  type Generator,
  isTransforming,
  modes,
  operatorNamed,
  release,
  type ScalarValue,
  setRequiresGrad,
  signatureOf,
  type Tensor,
} from "../../host/index.ts";
import { ScalarSlot } from "../../ops/call.ts";
import { withModes } from "../../torch/tensor/blocks.ts";
import { Twister } from "./twister.ts";

const twisters = new WeakMap<Generator, Twister>();

export function twisterOf(generator: Generator): Twister {
  return twisters.get(generator) ?? seedTwister(generator, generator.get_state().seed);
}

export function seedTwister(generator: Generator, seed: bigint): Twister {
  const twister = new Twister(seed);
  twisters.set(generator, twister);
  return twister;
}

interface Draw {
  readonly twister: Twister;
  readonly dtype: DType;
  readonly geometry: Geometry;
  /** The argument of that name, if it is a number. */
  number(name: string): ScalarValue | undefined;
}

type Values = ArrayLike<number | bigint>;

const BITS: Partial<Record<DType, number>> = { float16: 11, bfloat16: 8, float32: 24, float64: 53 };
const floatsFor = ({ dtype, geometry }: Draw): Float32Array | Float64Array =>
  new (dtype === "float64" ? Float64Array : Float32Array)(geometry.numel);

function uniform(draw: Draw): Values {
  const { twister, dtype } = draw;
  const round = dtype === "float64" ? Number : Math.fround;
  const [low, high] = [draw.number("from") ?? 0, draw.number("to") ?? 1].map((bound) => round(Number(bound)));
  const [values, span, bits] = [floatsFor(draw), round(high - low), dtype === "float64" ? 53 : 24];
  for (let at = 0; at < values.length; at++) values[at] = twister.uniform(bits) * span + low;
  if (!isHalf(dtype)) return values;
  // One that is rounded up to the end of the range goes to its start.
  const rounded = (numbers: Values): Float32Array =>
    decodeElements(encodeElements(numbers, dtype), dtype) as Float32Array;
  const [end] = rounded([high]);
  return rounded(values).map((value) => (value === end ? low : value));
}

function normal(draw: Draw): Values {
  const { twister, dtype, geometry } = draw;
  const [mean, std] = [Number(draw.number("mean") ?? 0), Number(draw.number("std") ?? 1)];
  const values = floatsFor(draw);
  if (values.length < 16 || !geometry.contiguous) return values.map(() => twister.normal() * std + mean);
  twister.fillNormal(values, dtype === "float64" ? 53 : 24, isHalf(dtype));
  if (mean !== 0 || std !== 1) for (let at = 0; at < values.length; at++) values[at] = values[at] * std + mean;
  return values;
}

/** From this many values on, an integer takes two words. */
const WIDE_RANGE = 2n ** 28n;

function integers(draw: Draw): Values {
  const { twister, dtype, geometry } = draw;
  const given = draw.number("high") ?? draw.number("to");
  const low = BigInt(draw.number("low") ?? draw.number("from") ?? 0);
  const bits = dtype === "bool" ? 1 : 8 * ELEMENT_BYTES[dtype] - Number(dtype !== "uint8");
  const whole = isFloat(dtype) ? 2n ** BigInt(BITS[dtype] as number) + 1n : 2n ** BigInt(bits);
  const count = given === undefined ? whole : BigInt(given) - low;
  const isWide = given === undefined ? dtype === "int64" || dtype === "float64" : count >= WIDE_RANGE;
  const next = (): bigint => ((isWide ? twister.wide() : BigInt(twister.word())) % count) + low;
  return new BigInt64Array(geometry.numel).map(next);
}

function permutation({ twister, geometry: { numel } }: Draw): Values {
  const values = new Int32Array(numel).map((_, at) => at);
  for (let at = 0; at < numel - 1; at++) {
    const other = at + (twister.word() % (numel - at));
    [values[at], values[other]] = [values[other], values[at]];
  }
  return values;
}

const each =
  (value: (draw: Draw) => number) =>
  (draw: Draw): Values =>
    new Float64Array(draw.geometry.numel).map(() => value(draw));

const LAWS: Readonly<Record<string, (draw: Draw) => Values>> = {
  rand: uniform,
  rand_like: uniform,
  uniform_: uniform,
  randn: normal,
  randn_like: normal,
  normal,
  normal_: normal,
  randint: integers,
  randint_like: integers,
  random_: integers,
  randperm: permutation,
  exponential_: each(({ twister, number }) => -Math.log1p(-twister.uniform(53)) / Number(number("lambd") ?? 1)),
  log_normal_: each(({ twister, number }) =>
    Math.exp(twister.normal() * Number(number("std") ?? 2) + Number(number("mean") ?? 1)),
  ),
  cauchy_: each(
    ({ twister, number }) =>
      Number(number("median") ?? 0) + Number(number("sigma") ?? 1) * Math.tan(Math.PI * (twister.uniform(53) - 0.5)),
  ),
  geometric_: each(({ twister, number }) =>
    Math.ceil(Math.log(twister.uniform(53)) / Math.log1p(-Number(number("p")))),
  ),
};

/** `vmap` and a trace must see the draw itself, so there it is the engine's. */
export function drawsOnHost({ form, tensors, device, isComplex }: BoundCall): boolean {
  const { name } = form.record;
  if (isComplex || !Object.hasOwn(LAWS, name) || (device ?? tensors[0]?.device ?? defaultDeviceName()) !== "cpu")
    return false;
  return tensors.length === Number(/_(like)?$/.test(name)) && !isTransforming() && !modes().transaction;
}

const call = (name: string, ...args: unknown[]): Tensor => callOperator(operatorNamed(name), [args]) as Tensor;

function stored(values: Values, dtype: DType): HostArray {
  const isStored = values.constructor === { float32: Float32Array, float64: Float64Array }[dtype as string];
  return isStored ? (values as HostArray) : encodeElements(values, dtype);
}

export function drawOnHost(bound: BoundCall): unknown {
  const { form, args, scalars, tensors, generator = default_generator } = bound;
  const number = (name: string): ScalarValue | undefined => {
    const arg = args[form.names.indexOf(name)];
    return arg instanceof ScalarSlot ? scalars[arg.index] : undefined;
  };
  try {
    form.record.checkNumbers?.(Object.fromEntries(form.names.map((name) => [name, number(name) as number])));
  } catch {
    // The operator has the message.
    return dispatch(bound);
  }
  const cpu = deviceNamed("cpu");
  const isInplace = form.record.name.endsWith("_");
  const [output] = signatureOf(bound, cpu, []).outputs;
  const { dtype, geometry } = isInplace ? tensors[0] : output;
  const values = LAWS[form.record.name]({ twister: twisterOf(generator), dtype, geometry, number });

  // The values go in the order of memory.
  const { sizes, strides } = geometry;
  const order = geometry.contiguous ? range(sizes.length) : range(sizes.length).sort((a, b) => strides[b] - strides[a]);
  const dense = fromHost(
    stored(values, dtype),
    order.map((axis) => sizes[axis]),
    dtype,
    cpu,
  );
  const places = range(sizes.length).map((axis) => order.indexOf(axis));
  const drawn = geometry.contiguous ? dense : withModes({ grad: false }, () => call("permute", dense, places));
  if (drawn !== dense) release(dense);
  if (!isInplace) return (bound.requiresGrad && setRequiresGrad(drawn, true), drawn);
  try {
    return call("copy_", tensors[0], drawn);
  } finally {
    release(drawn);
  }
}
