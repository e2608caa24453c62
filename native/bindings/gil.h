// Taking and releasing the GIL. Python ends a daemon thread that asks for the GIL after the interpreter has begun to
// finalise, by unwinding its stack, which through these frames would abort the process. Such a thread sleeps instead.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace tfrt::python {

template <class Take>
void TakeGilOrSleep(Take take) {
  try {
    take();
  } catch (...) {
    while (true) pause();
  }
}

class WithGil {
 public:
  WithGil() {
    while (!nanobind::is_alive()) pause();
    TakeGilOrSleep([this] { state_ = PyGILState_Ensure(); });
  }
  ~WithGil() {
    // The thread is being ended from inside the Python code that it called.
    while (!Py_IsInitialized() && state_ == PyGILState_UNLOCKED) pause();
    PyGILState_Release(state_);
  }

 private:
  PyGILState_STATE state_;
};

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil() {
    TakeGilOrSleep([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* const state_;
};

}  // namespace tfrt::python
