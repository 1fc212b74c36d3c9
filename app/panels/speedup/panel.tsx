import { Zap } from "lucide-react";
import type { ReactNode } from "react";
import { speedUp } from "../../speedup/start.ts";
import { Everyone, withLadders } from "../../speedup/everyone.tsx";
import { LadderView } from "../../speedup/ladder-view.tsx";
import { useResults } from "../../store/results.ts";
import { useSpeedup } from "../../store/speedup.ts";
import { Attribution } from "../../ui/attribution.tsx";
import { Button, Empty, Scroller } from "../../ui/controls.tsx";

export default function SpeedupPanel(): ReactNode {
  const { activity, current, problem, ladder } = useSpeedup();
  const all = withLadders(useResults());
  const shown = all.find(({ own }) => own) ?? all.at(0);
  if (activity && !ladder) {
    return (
      <Empty icon={Zap} title={`${activity}…`}>
        The script runs as far as its first steps. It saves nothing into the project.
      </Empty>
    );
  }
  if (problem) {
    return (
      <div role="alert" className="stack">
        <Empty icon={Zap} title="This script could not be timed">
          <span className="error">{problem}</span>
        </Empty>
      </div>
    );
  }
  if (!shown) {
    return (
      <Empty icon={Zap} title="What would make it faster?">
        Any script that trains or runs a model is timed as it is, compiled, in mixed precision and more. Each variant
        comes with the lines to change.
        <Button label="Speed up this script" icon={Zap} onClick={() => void speedUp()} />
      </Empty>
    );
  }
  return (
    <Scroller label="Variants of the script">
      {!shown.own && <Attribution results={[shown]} />}
      <div className="speedup">
        <LadderView ladder={shown.speedup} current={current} look="editor" />
        <Everyone all={all} shown={shown} />
      </div>
    </Scroller>
  );
}
