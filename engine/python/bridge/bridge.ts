/** The engine's end of Python's queue. `packages/torch/_link.py` is the other. */
import { BrazierError } from "../../core/errors.ts";
import { nameOfSite, position } from "../../core/events.ts";
import { DEFAULT_MODES, enterModes, leaveModes, type Modes, modes, sliceOf, type Tensor } from "../../host/index.ts";
import { SERVICES } from "../services/index.ts";
import type { Embedder } from "./embedder.ts";
import { FIRST_TEMPLATE, Templates } from "./templates.ts";
import { decode, Encoder, Handles, type PythonFunction } from "./values.ts";
import { answerHere, type Context, PythonError, setModes, type Work } from "./work.ts";

/** A negative number releases a handle, and one from `FIRST_TEMPLATE` on repeats a call. */
const COMMANDS = { modes: 1, module: 2, post: 3, request: 4, slice: 5 };

const FIRST_MODES: Partial<Modes> = { grad: true, device: "cpu", settings: {} };

/** Services that end a block, and so must run even after a failure. */
const ENDINGS = /^end[A-Z]/;

export interface Reply {
  readonly text: string;
  readonly bytes: readonly Uint8Array[];
}

type Answer = Reply | undefined | Promise<Reply | undefined>;

/** Work that waits for a Python function, and the modes that it goes on under. */
interface Suspended {
  readonly work: Work;
  readonly modes: Modes;
  readonly site: number;
}

const isWork = (value: unknown): value is Work => Object(value)[Symbol.toStringTag] === "Generator";

function* finished(value: unknown): Work {
  return isWork(value) ? yield* value : value;
}

export class Bridge implements Context {
  readonly handles = new Handles();
  readonly templates = new Templates(this.handles);
  readonly dropped: number[] = [];
  /** Python's modes, which hold only while its calls run. */
  private modes: Modes = { ...DEFAULT_MODES, ...FIRST_MODES };
  /** What Python has given numbers to. */
  private readonly defined = { sites: [0], modes: [FIRST_MODES], modules: [""] };
  private readonly suspended: Suspended[] = [];
  /** The first error of a call that Python did not wait for. */
  private failure: { readonly error: unknown; readonly site: number } | undefined;
  private readonly decoder = new TextDecoder();

  constructor(readonly embedder: Embedder) {}

  /** Runs a batch of calls, which it does not keep. Only one that ends in a request has a reply. */
  receive(numbers: Float64Array, bytes: Uint8Array): Answer {
    const answer = this.underModes(() => this.runBatch(numbers, bytes));
    const pause = answer instanceof Promise ? undefined : this.embedder.pause?.(this.modes.capture !== undefined);
    return pause ? pause.then(() => answer) : answer;
  }

  /** Frees all that Python holds. */
  close(): void {
    this.handles.releaseAll();
  }

  private underModes<T>(step: () => T): T {
    const outer = enterModes({});
    leaveModes(this.modes);
    try {
      return step();
    } finally {
      this.modes = modes();
      leaveModes(outer);
    }
  }

  private runBatch(numbers: Float64Array, bytes: Uint8Array): Answer {
    const { handles, templates, defined } = this;
    for (let at = 0; at < numbers.length;) {
      const [command, start] = [numbers[at], ++at];
      try {
        if (command < 0) {
          handles.release(-command);
        } else if (command >= FIRST_TEMPLATE) {
          at += templates.lengthOf(command);
          position.site = defined.sites[numbers[start]];
          templates.run(command, numbers, start + 1);
        } else if (command === COMMANDS.slice) {
          const [site, handle, source, dim, first, count, step] = numbers.subarray(start, (at += 7));
          position.site = defined.sites[site];
          handles.put(handle, sliceOf(handles.get(source) as Tensor, dim, first, count < 0 ? null : count, step));
        } else if (command === COMMANDS.modes) {
          setModes(defined.modes[numbers[at++]]);
        } else if (command === COMMANDS.module) {
          position.module = defined.modules[numbers[at++]];
        } else {
          at += 3;
          if (numbers[start] >= 0) position.site = defined.sites[numbers[start]];
          const text = this.decoder.decode(bytes.subarray(numbers[start + 1], numbers[start + 2]));
          const [name, ...args] = JSON.parse(text) as [string, ...unknown[]];
          const decoded = (): unknown[] => decode(args, handles, bytes.subarray(numbers[start + 2])) as unknown[];
          if (command === COMMANDS.request) return this.respond(name, decoded);
          this.serve(name, decoded());
        }
      } catch (error) {
        this.failure ??= { error, site: position.site };
      }
    }
    return undefined;
  }

  private serve(name: string, args: unknown[]): unknown {
    const { sites, modules } = this.defined;
    if (name === "defineSite") {
      const [file, line, column] = args as [string, number, number];
      return sites.push(this.embedder.siteOf({ file, line, column }));
    }
    if (name === "defineModule") return modules.push(args[0] as string);
    if (name === "defineModes") return this.defined.modes.push(args[0] as Partial<Modes>);
    return Reflect.apply(SERVICES[name], this, args);
  }

  private respond(name: string, args: () => unknown[]): Answer {
    const { failure } = this;
    this.failure = undefined;
    if (name === "return" || name === "raise") {
      const { work, modes: saved, site } = this.suspended.pop() as Suspended;
      leaveModes(saved);
      position.site = site;
      if (failure) return this.advance(work, () => work.throw(failure.error));
      return this.advance(work, () =>
        name === "return" ? work.next(args()[0]) : work.throw(new PythonError(args()[0] as string)),
      );
    }
    const serve = (): unknown => this.serve(name, args());
    if (failure) {
      try {
        const ending = finished(ENDINGS.test(name) && serve());
        for (let step = ending.next(); !step.done;) step = ending.throw(failure.error);
      } catch {
        // The first error is the one to tell.
      }
      return this.refuse(failure.error, failure.site === position.site ? 0 : failure.site);
    }
    const work = (function* (): Work {
      return yield* finished(serve());
    })();
    return this.advance(work, () => work.next());
  }

  /** Runs work until it is done, or needs a Python function. */
  private advance(work: Work, resume: () => ReturnType<Work["next"]>): Answer {
    try {
      const { done, value } = resume();
      if (done) return this.reply("value", value);
      const { site } = position;
      if (value instanceof Promise) {
        const goOn = (next: typeof resume): Answer =>
          this.underModes(() => ((position.site = site), this.advance(work, next)));
        return value.then(
          (result) => goOn(() => work.next(result)),
          (error: unknown) => goOn(() => work.throw(error)),
        );
      }
      if (typeof value.callee === "function") return this.advance(work, () => answerHere(work, value));
      const { grad, settings } = modes();
      const reply = this.reply("call", [(value.callee as PythonFunction).id, value.args, grad, !settings.autocast]);
      this.suspended.push({ work, modes: modes(), site });
      // Python counts its own tensors.
      setModes({ scope: undefined });
      return reply;
    } catch (error) {
      return this.refuse(error, 0);
    }
  }

  private reply(kind: string, value: unknown): Reply {
    const encoder = new Encoder(this.handles);
    const encoded = encoder.encode(value);
    return { text: JSON.stringify([kind, encoded, this.dropped.splice(0)]), bytes: encoder.bytes };
  }

  /** `site` names an earlier line, if that is where the error comes from. */
  private refuse(error: unknown, site: number): Reply {
    const place = site === 0 ? "" : ` (in an earlier call, at ${nameOfSite(site)})`;
    if (error instanceof PythonError) return this.reply("error", ["Python", error.message]);
    if (error instanceof BrazierError)
      return this.reply("error", [
        error.name === "DeviceError" ? "AcceleratorError" : error.kind,
        error.message + place,
      ]);
    const isPlain = error instanceof Error && error.name === "Error";
    const text = error instanceof Error ? (isPlain ? error.message : (error.stack ?? error.message)) : String(error);
    return this.reply("error", ["RuntimeError", text + place]);
  }
}
