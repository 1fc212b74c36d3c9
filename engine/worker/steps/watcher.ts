/** Follows the loop of a script in either language, for "Speed it up". */
import type { Tensor } from "../../host/index.ts";

/** A front end tells it of the script's calls, with `position.site` at their line. */
export interface Watcher {
  /** Settles when it has seen enough. The script should then end. */
  readonly done: Promise<void>;
  readonly isDone: boolean;
  /** An outermost module is about to run. */
  beginCall(name: string, parameters: number, grad: boolean): void;
  /** Gives true if the front end should make that call again, and again. */
  endCall(outputs: readonly Tensor[]): boolean;
  backward(loss: Tensor): void;
  /** Whether it wants the script to wait for `pause`, outside compiled functions. */
  readonly wantsPause: boolean;
  pause(): Promise<void>;
  /** Reports what it has seen. */
  finish(): Promise<void>;
}

/** Ends a script that has been watched for long enough. */
export class Interruption extends Error {}

export class Ending {
  isDone = false;
  private settle: (error?: Error) => void = () => undefined;
  readonly done = new Promise<void>(
    (resolve, reject) => (this.settle = (error) => (error ? reject(error) : resolve())),
  );

  protected end(error?: Error): void {
    this.isDone = true;
    this.settle(error);
  }
}
