import type { ReactNode } from "react";
import { chooseDevice, explainDevice, useDevices } from "../store/devices.ts";
import { useProject } from "../store/project.ts";
import { type Run, useRun } from "../store/run.ts";
import { useSpeedup } from "../store/speedup.ts";
import { formatTime } from "../ui/format.ts";

const STATUS = {
  idle: "Ready",
  running: "Running",
  finished: "Finished in",
  failed: "Failed after",
  stopped: "Stopped after",
};
const SAVING = {
  draft: "",
  saved: "Saved in this browser",
  unsaved: "Not saved: export the project to keep it",
  deleted: "Deleted in another tab",
};

function Progress(): ReactNode {
  const progress = useRun((run) => (run.status === "running" ? run.progress : null));
  if (!progress?.fraction && !progress?.label) return null;
  return (
    <>
      <progress aria-label="Progress" value={progress.fraction} />
      <span>{progress.label}</span>
    </>
  );
}

export function StatusBar(): ReactNode {
  const activity = useSpeedup((state) => state.activity);
  const ending = useSpeedup((state) => state.ending);
  const latest = (run: Run): NonNullable<typeof ending> =>
    ending && run.status !== "running" && ending.ended >= run.ended ? ending : run;
  const status = useRun((run) => (activity ? "running" : latest(run).status));
  const duration = useRun((run) => (activity ? 0 : latest(run).ended - latest(run).started));
  const settings = useProject((state) => state.document.settings);
  const version = useProject((state) => state.document.version);
  const saving = useProject((state) => state.status);
  const devices = useDevices((state) => state.devices);
  const ceilings = useDevices((state) => state.ceilings);
  const choice = devices && chooseDevice(devices, { version, settings }, ceilings);
  const stayedOnCpu = useRun((run) => run.device?.name === "cpu" && run.programs.length > 0 && run.picked !== "cpu");
  const note = choice?.note ?? (stayedOnCpu ? 'The script did not use "cuda", so it ran on the CPU.' : null);
  return (
    <footer className="status-bar">
      <span role="status" aria-label="Run status" data-status={status}>
        <i className={`dot ${status}`} />
        {STATUS[status]} {duration > 0 && formatTime(duration)}
      </span>
      {activity ? <span>{activity}…</span> : <Progress />}
      <span className="spacer" />
      <span className={saving === "unsaved" || saving === "deleted" ? "error" : "wide-only"}>{SAVING[saving]}</span>
      {note && (
        <span className="device-note" title={note}>
          {note}
        </span>
      )}
      <span className={note ? "wide-only" : undefined} data-testid="device">
        {choice ? explainDevice(choice.device) : "Looking for devices…"}
      </span>
    </footer>
  );
}
