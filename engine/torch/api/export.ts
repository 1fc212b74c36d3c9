import { exportProgram } from "../graph/export.ts";
import { Dim } from "../graph/exported-program.ts";

export type { ExportedProgram } from "../graph/exported-program.ts";

// PyTorch 2.0 has the function `torch.export`, and later versions the module; both spellings work.
const exportNamespace = Object.assign(exportProgram, { export: exportProgram, Dim });
export { exportNamespace as export };
