import { Boxes, PackageOpen } from "lucide-react";
import { type ReactNode, useState } from "react";
import { exportToPyTorch } from "../../sandbox/runner.ts";
import { useRun } from "../../store/run.ts";
import { useShownPlan } from "../../store/shown-plan.ts";
import { Button, Empty, Segments, Select } from "../../ui/controls.tsx";
import "./distributed.css";
import { Memory } from "./memory.tsx";
import { Step } from "./step.tsx";
import { Tensors } from "./tensors.tsx";

const VIEWS = [
  [Step, "Step"],
  [Tensors, "Tensors"],
  [Memory, "Memory"],
] as const;

export default function DistributedPanel(): ReactNode {
  const plans = useRun((run) => run.plans);
  const started = useRun((run) => run.started);
  const name = useShownPlan((shown) => shown.name);
  const [view, setView] = useState(0);
  const plan = plans.find((each) => each.name === name) ?? plans[0];
  const exportButton = <Button label="Export to PyTorch" icon={PackageOpen} onClick={exportToPyTorch} />;
  if (!plan) {
    return (
      <Empty icon={Boxes} title="No sharding plan yet">
        Call <code>torch.distributed.plan</code> to see how a model is cut and what a step would cost. The ranks are
        simulated on one device, so nothing here runs faster.
        {exportButton}
      </Empty>
    );
  }
  const [View] = VIEWS[view];
  return (
    <>
      <div className="bar">
        <Select
          label="Plan"
          value={plan.name}
          options={plans.map((each) => [each.name, each.name])}
          onChange={(chosen) => useShownPlan.setState({ name: chosen })}
        />
        <Segments
          label="View"
          value={view}
          options={VIEWS.map(([, title], index) => [index, title])}
          onChange={setView}
        />
        <span
          className="muted spacer bar-note"
          title="The ranks are simulated on one device. Times are estimates for real ones."
        >
          simulated, on {plan.mesh.map(({ name: dim, size }) => `${size} ${dim}`).join(" × ")} ranks
        </span>
        {exportButton}
      </div>
      <View key={`${started} ${plan.name}`} plan={plan} />
    </>
  );
}
