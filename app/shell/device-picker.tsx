import type { ReactNode } from "react";
import type { Settings } from "../share/document.ts";
import { chooseDevice, useDevices } from "../store/devices.ts";
import { updateSettings, useProject } from "../store/project.ts";
import { Select } from "../ui/controls.tsx";

export function DevicePicker(): ReactNode {
  const settings = useProject((state) => state.document.settings);
  const version = useProject((state) => state.document.version);
  const devices = useDevices((state) => state.devices);
  const gpu = devices?.find(({ name }) => name === "webgpu");
  const automatic =
    devices && chooseDevice(devices, { version, settings: { ...settings, device: "auto" } }).device.name;
  const state = devices && !gpu ? " (not available)" : gpu?.software ? " (software)" : "";
  const options: [Settings["device"], string][] = [
    ["auto", automatic ? `Auto: ${automatic === "cpu" ? "CPU" : "WebGPU"}` : "Auto"],
    ["cpu", "CPU"],
    ["webgpu", `WebGPU${state}`],
    ["mps", `Apple profile${state}`],
  ];
  return (
    <Select
      label="Device"
      value={settings.device}
      options={options}
      onChange={(device) => updateSettings({ device })}
    />
  );
}
