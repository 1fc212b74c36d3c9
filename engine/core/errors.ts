/** What PyTorch raises in the same case. */
export type ErrorKind =
  "RuntimeError" | "TypeError" | "ValueError" | "IndexError" | "NotImplementedError" | "OutOfMemoryError";

/** Every error that the engine raises on purpose. Anything else that it throws is a bug. */
export class BrazierError extends Error {
  override name = "BrazierError";
  /** @internal */
  kind: ErrorKind = "RuntimeError";
}

/** A call that cannot be right: bad shapes, dtypes, devices, names or values. */
export class ArgumentError extends BrazierError {
  override name = "ArgumentError";
}

/** A tensor held an index outside its range. A GPU reports it at the next read. */
export class IndexError extends ArgumentError {
  override name = "IndexError";
  /** @internal */
  override kind: ErrorKind = "IndexError";
}

/** The state of the program forbids the call: a freed graph, a disposed tensor, a changed saved value. */
export class StateError extends BrazierError {
  override name = "StateError";
}

/** The device failed, or the work is past one of its limits. */
export class DeviceError extends BrazierError {
  override name = "DeviceError";
}

export class OutOfMemoryError extends DeviceError {
  override name = "OutOfMemoryError";
  /** @internal */
  override kind: ErrorKind = "OutOfMemoryError";
}

/** Rejects a bad argument. Pass a function where the message is costly to build. */
export function check(
  condition: unknown,
  message: string | (() => string),
  kind: ErrorKind = "RuntimeError",
): asserts condition {
  if (!condition) throw Object.assign(new ArgumentError(typeof message === "string" ? message : message()), { kind });
}

/** Guards an invariant of the engine itself. */
export function invariant(condition: unknown, message: string): asserts condition {
  if (!condition) throw new Error(`Internal error in Brazier: ${message}`);
}
