export { autocast, type AutocastOptions } from "./autocast.ts";
export { GradScaler } from "./grad-scaler.ts";
