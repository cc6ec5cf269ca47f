// A device for pages that open one before any bundle is known, or share one among bundles.

const FEATURES = /f16|subgroup|^timestamp-query$/;
const LIMITS = [
  "maxBufferSize",
  "maxStorageBufferBindingSize",
  "maxStorageBuffersPerShaderStage",
  "maxComputeWorkgroupStorageSize",
  "maxComputeInvocationsPerWorkgroup",
  "maxComputeWorkgroupSizeX",
  "maxComputeWorkgroupSizeY",
  "maxComputeWorkgroupSizeZ",
  "maxComputeWorkgroupsPerDimension",
];

/** It gets all that any bundle can use. @param {GPUAdapter} adapter */
export function requestAmpleDevice(adapter) {
  return adapter.requestDevice({
    requiredFeatures: /** @type {GPUFeatureName[]} */ ([...adapter.features].filter((name) => FEATURES.test(name))),
    requiredLimits: Object.fromEntries(LIMITS.map((name) => [name, Reflect.get(adapter.limits, name)])),
  });
}
