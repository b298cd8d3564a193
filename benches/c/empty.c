/* Kernels that do nothing, so that a timing shows the cost of the call alone. */
#include <opdock.h>

OPDOCK_MANIFEST(
    "format = 1\n"
    "name = 'empty'\n"
    "version = '1.0.0'\n"
    "[[op]]\n"
    "schema = 'checked(a: float32[N], b: float32[N], mut c: float32[N]) -> ()'\n"
    "kernels = { cpu = 'nothing' }\n");

OPDOCK_EXPORT(nothing) { return 0; }

/* For ctypes. */
void two_ints(int64_t a, int64_t b) {}
void three_pointers(void* a, void* b, void* c) {}
