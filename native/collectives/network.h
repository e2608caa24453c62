// The functions of MPI that move a pod's bytes, from whichever library mpi4py has loaded.
#pragma once

#include <cstdint>
#include <vector>

namespace tfrt {

struct Network {
  // An int in MPICH and a pointer in Open MPI. On x86-64 and Arm64, either is passed and stored in one word.
  using Handle = uintptr_t;
  using Post = int (*)(const void* data, int count, Handle type, int rank, int tag, Handle communicator,
                       Handle* request);
  using Test = int (*)(Handle* request, int* is_done, void* status);
  using Release = int (*)(Handle* request);

  Post isend, irecv;
  Test test;
  Release cancel, free;
  Handle communicator, byte;
  std::vector<uint32_t> machines;  // of each host, whose number is its rank
};

}  // namespace tfrt
