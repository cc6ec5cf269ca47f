// The WGSL of image.js. It stands in a module, since nothing else loads with no build step in every host and bundler.
const PICTURE = /* wgsl */ `
struct Picture {
  mean: vec4f,
  deviation: vec4f,
  size: vec2f,
  channels: f32,
  channels_first: f32,
  is_float: f32,
  // The tensor's corner in the texture, and the texels to a pixel of the tensor.
  @align(16) start: vec2f,
  scale: vec2f,
}
@group(0) @binding(0) var<uniform> picture: Picture;

fn offset(pixel: vec2u, channel: u32) -> u32 {
  let size = vec2u(picture.size);
  let index = pixel.y * size.x + pixel.x;
  return select(index * u32(picture.channels) + channel, channel * size.x * size.y + index, picture.channels_first > 0);
}
`;

// Pillow's bilinear filter: a triangle that widens as the picture shrinks, so that fine detail does not alias.
export const RESAMPLE = /* wgsl */ `${PICTURE}
@group(0) @binding(1) var<storage, read_write> tensor: array<u32>;
@group(0) @binding(2) var source: texture_2d<f32>;

fn levels(texel: vec2i) -> vec4f {
  let color = saturate(textureLoad(source, texel, 0)); // a float texture keeps colours that sRGB lacks
  let on_white = color.rgb * color.a + (1 - color.a);
  if (picture.channels == 1) { return vec4f(dot(on_white, vec3f(0.299, 0.587, 0.114))); }
  return select(vec4f(on_white, 1), color, picture.channels == 4);
}

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (any(id.xy >= vec2u(picture.size))) { return; }
  let center = picture.start + (vec2f(id.xy) + 0.5) * picture.scale;
  let reach = max(picture.scale, vec2f(1));
  let first = max(vec2i(center - reach + 0.5), vec2i(0));
  let end = min(vec2i(center + reach + 0.5), vec2i(textureDimensions(source)));
  var sum = vec4f(0);
  var total = 0.0;
  for (var y = first.y; y < end.y; y++) {
    for (var x = first.x; x < end.x; x++) {
      let weights = max(1 - abs(vec2f(f32(x), f32(y)) + 0.5 - center) / reach, vec2f(0));
      sum += weights.x * weights.y * levels(vec2i(x, y));
      total += weights.x * weights.y;
    }
  }
  let values = (sum / total - picture.mean) / picture.deviation;
  for (var channel = 0u; channel < u32(picture.channels); channel++) {
    let value = values[channel];
    tensor[offset(id.xy, channel)] = select(u32(round(value)), bitcast<u32>(value), picture.is_float > 0);
  }
}
`;

export const SHOW = /* wgsl */ `${PICTURE}
@group(0) @binding(1) var<storage, read> tensor: array<u32>;

// One triangle that covers the canvas.
@vertex
fn corner(@builtin(vertex_index) index: u32) -> @builtin(position) vec4f {
  return vec4f(f32(index & 1) * 4 - 1, f32(index >> 1) * 4 - 1, 0, 1);
}

@fragment
fn paint(@builtin(position) position: vec4f) -> @location(0) vec4f {
  var color = vec4f(1);
  for (var channel = 0u; channel < u32(picture.channels); channel++) {
    let word = tensor[offset(vec2u(position.xy), channel)];
    let value = select(f32(bitcast<i32>(word)), bitcast<f32>(word), picture.is_float > 0);
    color[channel] = saturate(value * picture.deviation[channel] + picture.mean[channel]);
  }
  return vec4f(select(color.rgb, color.rrr, picture.channels == 1) * color.a, color.a);
}
`;
