// What the C hosts share. Each prints "name figure" for every row.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <tvm/ffi/c_api.h>

#define REQUIRE(cond) \
  do { if (!(cond)) { fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #cond); exit(1); } } while (0)

// Best of five rounds of `count` runs of the body, which sees its index as `i`.
#define TIME(name, count, ...)                            \
  do {                                                    \
    double best = 1e30;                                   \
    for (int round = 0; round < 5; round++) {             \
      double start = now();                               \
      for (long i = 0; i < (count); i++) { __VA_ARGS__; } \
      double each = (now() - start) / (count);            \
      if (each < best) best = each;                       \
    }                                                     \
    printf("%s %.2f\n", name, best);                      \
  } while (0)

static inline double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1e9 + t.tv_nsec;
}

static inline TVMFFIByteArray bytes(const char* s) { return (TVMFFIByteArray){s, strlen(s)}; }
static inline TVMFFIAny integer(int64_t v) { return (TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = v}; }
static inline TVMFFIAny text(const char* s) { return (TVMFFIAny){.type_index = kTVMFFIRawStr, .v_c_str = s}; }

static inline void drop(TVMFFIAny v) {
  if (v.type_index >= kTVMFFIStaticObjectBegin) TVMFFIObjectDecRef(v.v_obj);
}

static inline TVMFFIObjectHandle find(TVMFFIByteArray name) {
  TVMFFIObjectHandle f = NULL;
  REQUIRE(TVMFFIFunctionGetGlobal(&name, &f) == 0 && f);
  return f;
}

static inline TVMFFIAny call(TVMFFIObjectHandle f, TVMFFIAny* args, int n) {
  TVMFFIAny out = {0};
  REQUIRE(TVMFFIFunctionCall(f, args, n, &out) == 0);
  return out;
}
