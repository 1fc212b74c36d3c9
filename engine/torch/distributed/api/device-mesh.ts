export { DeviceMesh, init_device_mesh } from "../mesh.ts";
