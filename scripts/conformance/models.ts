import { checkpointCases } from "./checkpoints.ts";
import { GRAPH_NETWORKS } from "./graph-networks.ts";
import { ModelFolder } from "./model-folder.ts";
import { networkCases } from "./networks.ts";
import { NN_NETWORKS } from "./nn-networks.ts";
import { optimizerCases } from "./optimizers.ts";
import { type Case, demand, type Suite } from "./suite.ts";
import { ZOO_NETWORKS } from "./zoo-networks.ts";

/** Each kind of folder, under a field that only its `case.json` has. */
const KINDS: Record<string, (folder: ModelFolder<never>) => Case[]> = {
  runs: optimizerCases,
  npz_keys: checkpointCases,
  class: (folder) => networkCases(folder, { ...NN_NETWORKS, ...GRAPH_NETWORKS, ...ZOO_NETWORKS }),
};

export const modelSuite = (path: string, name: string): Suite => ({
  name,
  async load() {
    const folder = new ModelFolder(path, name);
    const field = Object.keys(KINDS).find((key) => key in folder.description);
    demand(field, "there is no model for this folder");
    return KINDS[field](folder as ModelFolder<never>);
  },
});
