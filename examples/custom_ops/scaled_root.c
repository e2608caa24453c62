#include <math.h>
#include <stdio.h>

#include "tfrt_op.h"

TfrtOp scaled_root;

int32_t scaled_root(void* const* data, const TfrtLayout* const* layouts, const double* attributes, char* error) {
  const float* x = data[0];
  float* y = data[1];
  for (int64_t i = 0; i < layouts[0]->size; ++i) {
    if (x[i] < 0) {
      snprintf(error, TFRT_ERROR_CAPACITY, "x must not be negative, but element %lld is %g", (long long)i, x[i]);
      return 3;
    }
    y[i] = (float)attributes[0] * sqrtf(x[i]);
  }
  return 0;
}
