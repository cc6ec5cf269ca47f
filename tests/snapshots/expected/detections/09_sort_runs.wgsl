// A thread ranks one key among the 128 of its run. Equal keys keep their order.
var<workgroup> keys: array<u32, 256>;

@compute @workgroup_size(256)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  hidden_zero = groups.z - 1u;
  let segment = workgroup_index(group, groups) * 2u + thread / 128u;
  let member = thread % 128u;
  let runs = max(1u, 1u);
  let row = segment / runs;
  let start = segment % runs * 128u;
  let inside = row < 2u && start + member < 100u;
  var key = 0u;
  if (inside) { key = read_key(row, start + member); }
  keys[thread] = key;
  workgroupBarrier();
  if (!inside) { return; }

  var rank = 0u;
  for (var other = 0u; other < min(128u, 100u - start); other++) {
    let rival = keys[thread - member + other];
    rank += u32(rival < key || (rival == key && other < member));
  }
  if (rank >= 5u) { return; }
  if (true) { write_out(row, rank, i32(start + member)); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn read_key(i0: u32, i1: u32) -> u32 {
  let t0 = load_in0(i0 * 100u + i1);
  let t1 = bitcast<u32>(t0);
  let t2 = select(select(t1 | 2147483648u, ~t1, (2147483648u < t1)), 4294967295u, is_nan(t0));
  return ~t2;
}

fn write_out(i0: u32, i1: u32, value: i32) {
  store_out0(i0 * 5u + i1, value);
}

@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> out0: array<i32>;
fn load_in0(i: u32) -> f32 { return in0[i]; }
fn store_out0(i: u32, value: i32) { out0[i] = value; }

// A driver cannot know that this zero is zero, so it knows nothing of the result.
var<private> hidden_zero: u32;
fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; }

// By the bits and against a hidden bound, since a driver may take any test for these values to be false.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > hidden(0x7f800000u); }
