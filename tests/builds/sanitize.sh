#!/usr/bin/env bash
# sanitize.sh PYTHON address|thread PYTEST_ARGUMENTS...
# Runs tests on a build with that sanitizer. It has an environment of its own, which borrows PYTHON's packages.
set -euo pipefail
python=$1 sanitizer=$2
shift 2
folder=$PWD/build/$sanitizer
reports=$folder/reports

case $sanitizer in
  address) checks=address,undefined runtime=libasan.so ;;
  thread) checks=thread runtime=libtsan.so ;;
esac

[[ -d $folder/venv ]] || "$python" -m venv --without-pip "$folder/venv"
packages=$(echo "$folder"/venv/lib/*/site-packages)
"$python" -c 'import sys; print(*(p for p in sys.path if p.endswith("site-packages")), sep="\n")' >"$packages/borrowed.pth"
PATH=$(dirname "$(realpath -s "$python")"):$PATH CXX=g++ "$folder/venv/bin/python" -m pip install --quiet \
  --no-deps --no-build-isolation --ignore-installed -C build-dir="$folder/native" -C install.strip=false \
  -C cmake.build-type=Sanitize -C cmake.define.TFRT_SANITIZE=$checks .

# Reports go to files, so that one from a child process counts even if no test looks at how that child ends.
rm -rf "$reports" && mkdir "$reports"
export ASAN_OPTIONS=log_path=$reports/address:detect_leaks=0:allocator_may_return_null=1:malloc_context_size=8
export UBSAN_OPTIONS=log_path=$reports/undefined:print_stacktrace=1
export TSAN_OPTIONS=log_path=$reports/thread:allocator_may_return_null=1:die_after_fork=0:suppressions=$PWD/tests/builds/glibc.supp
# Python is not linked with the runtime, which must come first and find the C++ library's functions when it starts.
preload="$(g++ -print-file-name=$runtime) $(g++ -print-file-name=libstdc++.so)"

export STRESS_ROUNDS=${STRESS_ROUNDS:-10}
status=0
# ThreadSanitizer's address map does not fit the widest randomisation of recent kernels.
setarch -R env LD_PRELOAD="$preload" "$folder/venv/bin/python" -m pytest -q --timeout=1800 "$@" || status=$?
if grep -rlE 'ERROR: |WARNING: ThreadSanitizer|runtime error' "$reports" | xargs -r cat | grep ''; then status=1; fi
exit $status
