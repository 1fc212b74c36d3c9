/** What a script imports as "brazier/playground". */
export { benchmark, type BenchmarkOptions, profile, type Variant } from "./benchmark.ts";
export { fetch, listFiles, readAudio, readBytes, readImage, readTensors, readText } from "./files.ts";
export { mnist, saveFile, sonnets } from "./files.ts";
export { input } from "./input.ts";
export { heatmap, type HeatmapOptions, image, plot, type PlotOptions, progress, table, write } from "./output.ts";
export { bySize, currentDevice } from "./settings.ts";
export { addTimes, fastest, timed, type TimedOptions } from "./timed.ts";
