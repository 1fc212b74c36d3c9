/**
 * A compiled graph saves other tensors for its backward pass than eager mode does. The program may rightly overwrite
 * those, so they are only borrowed, and copied before a write.
 */
import { copyStorage } from "./rehearsal.ts";
import type { Storage } from "../tensor/storage.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** Whether eager mode would not have saved the tensor. It is slow the first time, and asked only at a write. */
export type Claim = () => boolean;

const loans = new WeakMap<Storage, Loan>();

/** One version of a storage, and the saved tensors that need it. */
export class Loan {
  copy: Tensor | undefined;
  private holders = 0;
  private readonly claims = new Set<Claim>();

  static take(storage: Storage, claim: Claim): Loan {
    let loan = loans.get(storage);
    if (!loan) loans.set(storage, (loan = new Loan()));
    loan.holders++;
    loan.claims.add(claim);
    return loan;
  }

  static beforeWrite(storage: Storage): void {
    const loan = loans.get(storage);
    if (!loan) return;
    loans.delete(storage);
    if (loan.holders > 0 && [...loan.claims].some((claim) => claim())) loan.copy = copyStorage(storage);
  }

  release(): void {
    if (--this.holders > 0) return;
    this.claims.clear();
    this.copy?.dispose();
  }
}
