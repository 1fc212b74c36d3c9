import { Columns2 } from "lucide-react";
import { type ReactNode, useState } from "react";
import { useRun } from "../../store/run.ts";
import { Empty, Segments } from "../../ui/controls.tsx";
import { ModeComparison } from "./modes.tsx";
import { RunComparison } from "./runs.tsx";

const VIEWS = [
  ["modes", "Eager and compiled"],
  ["runs", "Previous run and this one"],
] as const;

export default function ComparePanel(): ReactNode {
  const [view, setView] = useState<"modes" | "runs">("modes");
  if (useRun((run) => run.programs.length === 0)) {
    return (
      <Empty icon={Columns2} title="Nothing to compare yet">
        After a run, select a line to see its eager and compiled kernels side by side.
      </Empty>
    );
  }
  return (
    <>
      <div className="bar">
        <Segments label="What to compare" value={view} options={VIEWS} onChange={setView} />
      </div>
      {view === "modes" ? <ModeComparison /> : <RunComparison />}
    </>
  );
}
