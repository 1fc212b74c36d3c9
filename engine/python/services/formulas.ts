/** Functions of single elements, which Python calls between the two halves of a trace. */
import type { DType } from "../../core/dtype.ts";
import { deviceNamed, modes } from "../../host/index.ts";
import { FormulaTrace } from "../../torch/func/formula-trace.ts";
import { Owned } from "../bridge/values.ts";
import { type Services, setModes } from "../bridge/work.ts";

class OpenFormula {
  readonly outer = modes();
  constructor(readonly trace: FormulaTrace) {}
}

export const formulaServices = {
  beginFormula(name: string, dtypes: DType[], device: string) {
    const open = new OpenFormula(new FormulaTrace(name, dtypes, deviceNamed(device)));
    setModes(open.trace.entered);
    return [open, new Owned(open.trace.args)];
  },
  /** With no results, the function has raised an error. */
  endFormula({ trace, outer }: OpenFormula, results: unknown[] | null) {
    setModes(Object.fromEntries(Object.keys(trace.entered).map((name) => [name, Reflect.get(outer, name)])));
    try {
      if (!results) return null;
      const { formula, tensors, numbers } = trace.finish(results);
      return [formula, new Owned(tensors), numbers];
    } finally {
      trace.end("a traced function");
    }
  },
} satisfies Services;
