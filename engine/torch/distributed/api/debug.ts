export { CommDebugMode } from "../log.ts";
