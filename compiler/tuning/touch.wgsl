// Reads a buffer, which draws it into the GPU's cache and pushes other things out.
@group(0) @binding(0) var<storage, read> data: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read_write> sink: array<u32>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>) {
  var total = vec4(0u);
  for (var i = id.x; i < arrayLength(&data); i += groups.x * 256u) {
    total += data[i];
  }
  if (all(total == vec4(1u, 2u, 3u, 4u))) { sink[0] = 1u; }
}
