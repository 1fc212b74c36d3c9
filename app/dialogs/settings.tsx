import type { ReactNode } from "react";
import { engineVersion } from "virtual:brazier/engine";
import { CommandLine } from "../shell/command-line.tsx";
import { DevicePicker } from "../shell/device-picker.tsx";
import { openGpuTest } from "../shell/gpu-test-address.ts";
import { resetLayout } from "../shell/layout.ts";
import { updateSettings, useLanguage, useProject } from "../store/project.ts";
import { forgetTuning } from "../store/tuning.ts";
import { showDialog, usePreferences, useView } from "../store/view.ts";
import { Button, Check, Segments } from "../ui/controls.tsx";

const SIZES = [
  ["auto", "Auto"],
  ["tiny", "Tiny"],
  ["small", "Small"],
  ["large", "Large"],
] as const;
const THEMES = [
  ["system", "System"],
  ["light", "Light"],
  ["dark", "Dark"],
] as const;

export default function Settings(): ReactNode {
  const size = useProject((state) => state.document.settings.size);
  const { theme, runOnEdit, inlineMarks } = usePreferences();
  const isPython = useLanguage() === "python";
  const narrow = useView((state) => state.narrow);
  return (
    <>
      <h3>This project</h3>
      <div className="setting">
        Device <DevicePicker />
      </div>
      <div className="setting">
        <span>
          Size{" "}
          <span className="muted">
            of what <code>{isPython ? "by_size" : "bySize"}</code> picks
          </span>
        </span>
        <Segments label="Size" value={size} options={SIZES} onChange={(next) => updateSettings({ size: next })} />
      </div>
      {isPython && <CommandLine />}
      <h3>This browser</h3>
      <div className="setting">
        Theme{" "}
        <Segments
          label="Theme"
          value={theme}
          options={THEMES}
          onChange={(next) => usePreferences.setState({ theme: next })}
        />
      </div>
      <Check
        label="Run on edit, once I have run the project myself"
        value={runOnEdit}
        onChange={(next) => usePreferences.setState({ runOnEdit: next })}
      />
      <Check
        label="Show shapes and times in the editor"
        value={inlineMarks}
        onChange={(next) => usePreferences.setState({ inlineMarks: next })}
      />
      <div className="actions start">
        <Button label="Test this GPU" onClick={openGpuTest} />
        <Button
          label="Forget tuned kernels"
          title="max-autotune will time its candidates again"
          onClick={forgetTuning}
        />
      </div>
      <div className="actions">
        <span className="spacer muted">
          Brazier {engineVersion} ·{" "}
          <button type="button" className="link inline" onClick={() => showDialog("manual")}>
            Read the manual
          </button>
        </span>
        {!narrow && <Button label="Reset the layout" onClick={resetLayout} />}
      </div>
    </>
  );
}
