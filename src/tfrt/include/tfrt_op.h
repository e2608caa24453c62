/* The interface of an op written in a compiled language, for tfrt.extend.register_compiled_op.
 * It is stable: a library built against this header works with every later tfrt. */
#ifndef TFRT_OP_H_
#define TFRT_OP_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum TfrtDType {
  TFRT_UINT8 = 1,
  TFRT_UINT16 = 2,
  TFRT_UINT32 = 3,
  TFRT_UINT64 = 4,
  TFRT_BOOL = 5,
  TFRT_INT8 = 6,
  TFRT_INT16 = 7,
  TFRT_INT32 = 8,
  TFRT_INT64 = 9,
  TFRT_FLOAT32 = 10,
  TFRT_FLOAT64 = 11,
  TFRT_COMPLEX64 = 12,
  TFRT_COMPLEX128 = 13,
  TFRT_FLOAT16 = 14,
  TFRT_BFLOAT16 = 15
};

enum { TFRT_MAX_RANK = 64, TFRT_ERROR_CAPACITY = 256 };

/* A dense, row-major tensor. Every field is an int64_t, so a language without structs can read it as an array. */
typedef struct {
  int64_t dtype; /* a TfrtDType */
  int64_t size;  /* the number of elements, which may be 0 */
  int64_t rank;
  int64_t shape[TFRT_MAX_RANK];
} TfrtLayout;

/* `data` and `layouts` have an entry for each input and then for each output. The op must fill every output, and may
 * neither write an input nor keep a pointer. `attributes` has their values in the order of registration.
 *
 * It returns 0, or else one of gRPC's status codes (3 is INVALID_ARGUMENT), and may then leave a message of at most
 * TFRT_ERROR_CAPACITY bytes in `error`, which starts as zeros.
 *
 * It is called without the GIL, on any thread and on several at once, with denormals flushed to zero. It must not
 * call Python or throw. */
typedef int32_t TfrtOp(void* const* data, const TfrtLayout* const* layouts, const double* attributes, char* error);

#ifdef __cplusplus
}
#endif

#endif /* TFRT_OP_H_ */
