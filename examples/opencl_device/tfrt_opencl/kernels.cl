// A work-item computes one element of the result. Shapes are arguments, so the program is built only once.

typedef global const float* Input;

float apply(int opcode, float x, float y, float alpha) {
  switch (opcode) { CASES }
  return NAN;
}

// What follows a product. The bias and the residual may be null.
float finish(float sum, Input bias, Input residual, int column, int at, int activation, float alpha) {
  if (bias) sum += bias[column];
  if (residual) sum += residual[at];
  return apply(activation, sum, 0, alpha);
}

kernel void multiply(int count, global float* out, Input a, Input b, Input bias, Input residual, int activation,
                     float alpha, int columns, int depth, int2 a_strides, int2 b_strides) {
  int at = get_global_id(0);
  if (at >= count) return;
  int row = at / columns, column = at % columns;
  float sum = 0;
  for (int k = 0; k < depth; ++k)
    sum += a[row * a_strides.s0 + k * a_strides.s1] * b[k * b_strides.s0 + column * b_strides.s1];
  out[at] = finish(sum, bias, residual, column, at, activation, alpha);
}

// NHWC. Each of the `filters` reads the `depth` channels of its group. An int2 is a height and a width.
kernel void convolve(int count, global float* out, Input image, Input weights, Input bias, Input residual,
                     int activation, float alpha, int channels, int depth, int filters, int2 size, int2 out_size,
                     int2 window, int2 strides, int2 dilations, int2 padding) {
  int at = get_global_id(0);
  if (at >= count) return;
  int filter = at % filters, pixel = at / filters, line = pixel / out_size.s1;
  int2 corner = (int2)(line % out_size.s0, pixel % out_size.s1) * strides - padding;
  image += line / out_size.s0 * size.s0 * size.s1 * channels + filter / (filters / (channels / depth)) * depth;
  float sum = 0;
  for (int tap = 0; tap < window.s0 * window.s1; ++tap) {
    int2 place = corner + (int2)(tap / window.s1, tap % window.s1) * dilations;
    if (any(place < 0) || any(place >= size)) continue;
    Input source = image + (place.s0 * size.s1 + place.s1) * channels;
    for (int k = 0; k < depth; ++k) sum += source[k] * weights[(tap * depth + k) * filters + filter];
  }
  out[at] = finish(sum, bias, residual, filter, at, activation, alpha);
}

// `axes` has a row for each axis, the last first: its size, then each input's stride.
// `steps` has a row for each step: its opcode, the numbers of its two operands, and the bits of alpha.
kernel void elementwise(int count, global float* out, int input_count, int rank, int step_count,
                        global const int* axes, global const int* steps,
                        Input a, Input b, Input c, Input d, Input e, Input f, Input g, Input h) {
  int at = get_global_id(0);
  if (at >= count) return;
  Input inputs[] = {a, b, c, d, e, f, g, h};
  for (int axis = 0, rest = at; axis < rank; ++axis, rest /= axes[0], axes += 1 + input_count)
    for (int i = 0; i < input_count; ++i) inputs[i] += rest % axes[0] * axes[1 + i];
  float values[MAX_VALUES];
  int known = 0;
  for (; known < input_count; ++known) values[known] = *inputs[known];
  for (int step = 0; step < step_count; ++step, ++known, steps += 4)
    values[known] = apply(steps[0], values[steps[1]], values[steps[2]], as_float(steps[3]));
  out[at] = values[known - 1];
}
