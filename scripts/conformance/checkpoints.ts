import { isDeepStrictEqual } from "node:util";
import * as torch from "../../engine/index.ts";
import { compareTensor, EXACT, expectedFrom } from "./compare.ts";
import { lookup } from "./lookup.ts";
import type { ModelFolder } from "./model-folder.ts";
import { type Case, demand } from "./suite.ts";

interface TensorRecord {
  readonly dtype: string;
  readonly shape: number[];
  readonly stride: number[];
  readonly storage_offset: number;
  /** Equal where memory is shared. */
  readonly storage: number;
}

export interface CheckpointsDescription {
  readonly tensors: Record<string, TensorRecord>;
  readonly values: Record<string, unknown>;
  readonly npy: Record<string, string>;
  readonly npz_keys: string[];
}

type Folder = ModelFolder<CheckpointsDescription>;
type Leaves = Map<string, unknown>;

function leavesByPath(value: unknown, path: string[] = []): [string, unknown][] {
  if (value === null || typeof value !== "object" || value instanceof torch.Tensor) return [[path.join("/"), value]];
  return Object.entries(value).flatMap(([key, item]) => leavesByPath(item, [...path, key]));
}

async function compareLeaves(folder: Folder, leaves: Leaves, paths: readonly string[]): Promise<void> {
  const { tensors, values } = folder.description;
  const extra = [...leaves.keys()].filter((path) => !paths.includes(path));
  demand(extra.length === 0, `these were not saved: ${extra.join(", ")}`);
  for (const path of paths) {
    const got = leaves.get(path);
    if (path in values) demand(got === values[path], `${path} is ${got}, not ${values[path]}`);
    else await compareTensor(path, got, { ...(await expectedFrom(folder.recorded[path])), ...tensors[path] }, EXACT);
  }
}

/** Sharing is tested by what it means: zeroing one tensor's storage must show in exactly those that share it. */
async function compareLayouts(folder: Folder, leaves: Leaves): Promise<void> {
  const records = Object.entries(folder.description.tensors).filter(([path]) => leaves.has(path));
  const tensorAt = (path: string): torch.Tensor => leaves.get(path) as torch.Tensor;
  for (const [path, { stride, storage_offset }] of records) {
    const layout = [tensorAt(path).stride(), tensorAt(path).storage_offset()];
    demand(
      isDeepStrictEqual(layout, [stride, storage_offset]),
      `${path} has the stride and offset ${JSON.stringify(layout)}`,
    );
  }
  const shared = records.filter(
    ([, { storage }]) => records.filter(([, other]) => other.storage === storage).length > 1,
  );
  for (const storage of new Set(shared.map(([, record]) => record.storage))) {
    const members = shared.filter(([, record]) => record.storage === storage).map(([path]) => path);
    tensorAt(members.toSorted((a, b) => tensorAt(b).numel() - tensorAt(a).numel())[0]).zero_();
    for (const path of members) {
      const elements = Array.from<number | bigint>(await tensorAt(path).array());
      demand(
        elements.every((element) => Number(element) === 0),
        `${path} does not share its storage`,
      );
      leaves.delete(path);
    }
  }
  await compareLeaves(folder, leaves, [...leaves.keys()]);
}

/** These files hold float64, so they are read on the CPU whatever the device. */
export function checkpointCases(folder: Folder): Case[] {
  const { tensors, values, npy, npz_keys } = folder.description;
  const all = [...Object.keys(tensors), ...Object.keys(values)];
  const model = all.filter((path) => path.startsWith("model/"));
  const fileCase = (file: string, root: string[], paths: string[]): Case => ({
    id: `${folder.name}/${file}`,
    async run() {
      const leaves = new Map(leavesByPath(folder.load(file, "cpu"), root));
      await compareLeaves(folder, leaves, paths);
      if (file.endsWith(".pt")) await compareLayouts(folder, leaves);
    },
  });
  const roundTrip = async (): Promise<void> => {
    const saved = await lookup("save")(folder.load("checkpoint.pt", "cpu"));
    await compareLeaves(folder, new Map(leavesByPath(lookup("load")(saved, { map_location: "cpu" }))), all);
  };
  return [
    fileCase("checkpoint.pt", [], all),
    ...["state_dict.pt", "state_dict.safetensors"].map((file) => fileCase(file, ["model"], model)),
    ...Object.entries(npy).map(([file, key]) => fileCase(file, ["model", key], [`model/${key}`])),
    ...["arrays.npz", "arrays_compressed.npz"].map((file) =>
      fileCase(
        file,
        ["model"],
        npz_keys.map((key) => `model/${key}`),
      ),
    ),
    { id: `${folder.name}/saved-and-loaded`, run: roundTrip },
  ];
}
