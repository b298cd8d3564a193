// The same empty kernels, bound with nanobind.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

using Array = const nanobind::ndarray<>&;

NB_MODULE(empty_nanobind, module) {
  module.def("two_ints", [](int64_t, int64_t) {});
  module.def("three_arrays", [](Array, Array, Array) {});
}
