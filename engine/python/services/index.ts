/** All that Python can ask for by name. */
import "../../torch/built-ins.ts";
import type { Services } from "../bridge/work.ts";
import { autogradServices } from "./autograd.ts";
import { savedTensorServices } from "./saved-tensors.ts";
import { backendServices } from "./backends.ts";
import { compileServices } from "./compile.ts";
import { deviceServices } from "./devices.ts";
import { distributionServices } from "./distributions.ts";
import { formulaServices } from "./formulas.ts";
import { helperServices } from "./helpers.ts";
import { kernelServices } from "./kernels.ts";
import { modelServices } from "./models.ts";
import { operatorServices } from "./operators.ts";
import { optimizerServices } from "./optimizers.ts";
import { programServices } from "./programs.ts";
import { sparseServices } from "./sparse.ts";
import { tensorServices } from "./tensors.ts";
import { transformServices } from "./transforms.ts";

export const SERVICES: Services = {
  ...autogradServices,
  ...savedTensorServices,
  ...backendServices,
  ...compileServices,
  ...deviceServices,
  ...distributionServices,
  ...formulaServices,
  ...helperServices,
  ...kernelServices,
  ...modelServices,
  ...operatorServices,
  ...optimizerServices,
  ...programServices,
  ...sparseServices,
  ...tensorServices,
  ...transformServices,
};
