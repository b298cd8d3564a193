// Times a parallel launch of TVM_NUM_THREADS empty tasks, and what the pool costs when idle.
// Usage: launch [RUNTIME.so] KERNEL.so
#include <unistd.h>

#include "bench.h"

static double cpu_time(void) {
  struct timespec t;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &t);
  return t.tv_sec * 1e9 + t.tv_nsec;
}

int main(int argc, char** argv) {
  REQUIRE(argc > 1 && getenv("TVM_NUM_THREADS"));
  TVMFFIAny query[] = {{0}, text("launch"), {.type_index = kTVMFFIBool}};
  for (int at = 1; at < argc; at++) {
    TVMFFIAny file = text(argv[at]);
    query[0] = call(find(bytes("ffi.ModuleLoadFromFile")), &file, 1);
  }
  TVMFFIObjectHandle launch = call(find(bytes("ffi.ModuleGetFunction")), query, 3).v_obj;
  int tasks = atoi(getenv("TVM_NUM_THREADS"));
  TIME("launch", 20000, REQUIRE(call(launch, NULL, 0).v_int64 == tasks));

  enum { PAUSES = 20 };
  double total = 0;
  for (int i = 0; i < PAUSES; i++) {
    usleep(5000);
    double start = now();
    call(launch, NULL, 0);
    total += now() - start;
  }
  printf("after_pause %.2f\n", total / PAUSES);

  double start = cpu_time();
  sleep(1);
  printf("idle %.2f\n", cpu_time() - start);
  return 0;
}
