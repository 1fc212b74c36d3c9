import { ArrowLeft, Code, Play } from "lucide-react";
import type { ReactNode } from "react";
import Share from "../dialogs/share.tsx";
import { run } from "../sandbox/runner.ts";
import { describeDevice, useDevices } from "../store/devices.ts";
import { useResults } from "../store/results.ts";
import { useRun } from "../store/run.ts";
import { Button } from "../ui/controls.tsx";
import { ScriptTables } from "../ui/script-tables.tsx";
import { goBack, leaveGpuTest } from "./gpu-test-address.ts";

export default function GpuTest(): ReactNode {
  const devices = useDevices((state) => state.devices);
  const status = useRun((state) => state.status);
  const failure = useRun((state) => state.failure);
  const results = useResults();
  const gpu = devices?.find(({ name }) => name === "webgpu");
  const missing =
    "This browser offers no WebGPU, so there is nothing to test. Try a current Chrome, Firefox or Safari.";
  return (
    <section className="gpu-test" aria-label="Test this GPU">
      <div>
        <h2>Test this GPU</h2>
        <p>
          This checks Brazier's operators on your GPU against results recorded from PyTorch, then times its benchmarks.
          We have no Apple or AMD card, so results from those help most. Nothing leaves this page unless you send the
          link.
        </p>
        <p className={devices && !gpu ? "error" : "muted"}>
          {gpu ? describeDevice(gpu) : devices ? missing : "Looking for a GPU…"}
        </p>
        <div className="actions start">
          <Button
            label={status === "running" ? "Testing…" : "Start the test"}
            icon={Play}
            look="primary"
            disabled={!gpu || status === "running"}
            onClick={() => void run()}
          />
          <Button label="Open in the playground" icon={Code} onClick={leaveGpuTest} />
          <Button label="Back to my project" icon={ArrowLeft} onClick={goBack} />
        </div>
        {failure && (
          <p className="error" role="alert">
            {failure.name}: {failure.message}
          </p>
        )}
        {status !== "running" && results.length > 0 && (
          <div className="send">
            <strong>To send us these results, paste this link into an issue on Brazier's repository.</strong>
            <Share />
          </div>
        )}
        <ScriptTables results={results} />
      </div>
    </section>
  );
}
