export { Gpt, type GptConfig } from "./gpt.ts";
export { measure, type Measurement, type MeasureOptions, type Timing } from "./measure.ts";
export type { KernelProfile } from "./profile.ts";
export type { Contender, Job, Peer, Scale, Workload } from "./workload.ts";
export { selectWorkloads, WORKLOADS } from "./workloads.ts";
export { wakeDevice } from "./wake.ts";
