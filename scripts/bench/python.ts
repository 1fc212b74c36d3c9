/** The same workloads from Python, in Pyodide as the playground has it. Python queues the work, and this file waits. */
import type { loadPyodide as load } from "pyodide";
import type { PyCallable } from "pyodide/ffi";
import { recordedSteps, upload } from "../../engine/bench/contenders.ts";
import { OPERATIONS, smallOperands, smallOperator } from "../../engine/bench/overhead.ts";
import { LEARNING_RATE } from "../../engine/bench/problems.ts";
import type { Contender, Job, Workload } from "../../engine/bench/workload.ts";
import * as torch from "../../engine/index.ts";
import { Bridge, connectPyodide, type Pyodide } from "../../engine/python/index.ts";

/** Gives what adds Python's variants to a workload that has any. `folder` has Pyodide, and `sources` are by path. */
export async function startPython(
  folder: string,
  sources: Record<string, string>,
): Promise<(workload: Workload) => Workload> {
  const { loadPyodide } = (await import(`${folder}/pyodide.mjs`)) as { loadPyodide: typeof load };
  const pyodide = await loadPyodide({ env: { PYTHONPATH: "/sources", PYTHONDONTWRITEBYTECODE: "1" } });
  for (const [path, text] of Object.entries(sources)) {
    pyodide.FS.mkdirTree(`/sources/${path}`.replace(/\/[^/]*$/, ""));
    pyodide.FS.writeFile(`/sources/${path}`, text);
  }
  pyodide.runPython("import importlib; importlib.invalidate_caches()");
  let job: () => unknown;
  let last: torch.Tensor | undefined;
  const helpers = {
    job: () => job(),
    take: (result: torch.Tensor) => void (last?.dispose(), (last = result.detach())),
  };
  const hasGpu = (): boolean => torch.cuda.is_available();
  connectPyodide(pyodide as unknown as Pyodide, new Bridge({ helpers, hasGpu, siteOf: ({ line }) => line }));
  const workloads = pyodide.pyimport("workloads") as Record<"gpt_step" | "small_op", PyCallable>;

  function variants(
    make: PyCallable,
    given: typeof job,
    time: (run: () => void) => Pick<Contender, "run" | "result">,
  ): Job["variants"] {
    const contender = (compiled: boolean): Contender => {
      job = given;
      const run = make(compiled) as PyCallable;
      return { ...time(() => void run()), finish: () => torch.synchronize(), dispose: () => run.destroy() };
    };
    return { "eager, Python": () => contender(false), "compiled, Python": () => contender(true) };
  }

  function variantsOf(workload: Workload, { shared }: Job): Job["variants"] {
    if (workload === smallOperator) {
      const result = async (): Promise<Float32Array> => (await last?.array()) as Float32Array;
      const operands = (): unknown[] => [...smallOperands().map((each) => upload(each)), OPERATIONS];
      return variants(workloads.small_op, operands, (run) => ({ run, result }));
    }
    if (shared?.problem.kind !== "gpt" || !shared.problem.train) return {};
    const { config, dtype } = shared.problem;
    const tensors = (): object =>
      Object.fromEntries(Object.entries(shared.inputs).map(([name, each]) => [name, upload(each)]));
    return variants(
      workloads.gpt_step,
      () => [config, tensors(), LEARNING_RATE, dtype === "float16"],
      (run) => recordedSteps(() => (run(), (last as torch.Tensor).item())),
    );
  }

  return (workload) => ({
    ...workload,
    async prepare() {
      const own = await workload.prepare();
      return { ...own, variants: { ...own.variants, ...variantsOf(workload, own) } };
    },
  });
}
