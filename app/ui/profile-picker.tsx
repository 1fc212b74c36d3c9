import type { ReactNode } from "react";
import { useProfile, useRun } from "../store/run.ts";
import { Select } from "./controls.tsx";

export function ProfilePicker(): ReactNode {
  const profiles = useRun((run) => run.profiles);
  const profile = useProfile();
  if (!profile) return null;
  const options = profiles.map(({ label }) => [label, label] as const);
  return (
    <Select
      label="Profile"
      value={profile.label}
      options={options}
      onChange={(chosenProfile) => useRun.setState({ chosenProfile })}
    />
  );
}
