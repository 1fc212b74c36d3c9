/** An adapter that describes itself as an H100 does. It takes every shader, runs none, and reads as zeros. */

const info = {
  vendor: "nvidia",
  architecture: "hopper",
  description: "",
  subgroupMinSize: 32,
  subgroupMaxSize: 32,
  subgroupMatrixConfigs: [{ componentType: "f16", resultComponentType: "f32", M: 16, N: 16, K: 16 }],
};
const features = new Set(["shader-f16", "subgroups", "chromium-experimental-subgroup-matrix"]);
const limits = {
  maxBufferSize: 2 ** 31,
  maxStorageBufferBindingSize: 2 ** 31,
  maxStorageBuffersPerShaderStage: 16,
  maxComputeWorkgroupStorageSize: 49152,
  maxComputeInvocationsPerWorkgroup: 1024,
  maxComputeWorkgroupSizeX: 1024,
  maxComputeWorkgroupsPerDimension: 65535,
  minUniformBufferOffsetAlignment: 256,
};

/** Any other member is a method that does nothing, and gives another such object. */
const inert = (members: Record<PropertyKey, unknown> = {}): object =>
  new Proxy(members, { get: (_, name) => (name in members || name === "then" ? members[name] : () => inert()) });

const settled = async (): Promise<null> => null;

/** Call it before the engine starts, which then finds it as it would a browser's. */
export function offerStandIn(onShader: (code: string) => void): void {
  const device = inert({
    features,
    limits,
    lost: new Promise(() => null),
    queue: inert({ onSubmittedWorkDone: settled }),
    popErrorScope: settled,
    createComputePipelineAsync: async () => inert(),
    createBuffer: ({ size }: GPUBufferDescriptor) =>
      inert({ size, mapAsync: settled, getMappedRange: (_?: number, bytes = size) => new ArrayBuffer(bytes) }),
    createShaderModule({ code }: GPUShaderModuleDescriptor) {
      onShader(code);
      return inert();
    },
  });
  const gpu = {
    wgslLanguageFeatures: new Set(["packed_4x8_integer_dot_product"]),
    requestAdapter: async () => ({ info, features, limits, requestDevice: async () => device }),
  };
  Object.defineProperty(globalThis, "navigator", { value: { gpu, userAgent: "" } });
}
