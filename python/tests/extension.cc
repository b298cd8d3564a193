// An extension on PyTorch's stable ABI that lets a test call each function of that ABI.
// With -DOLD it is built for a release that boxes optionals with `new`, and has only the first part.
#ifdef OLD
#define TORCH_TARGET_VERSION 0x020a000000000000
#endif
#define USE_CUDA
#include <dlfcn.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/device.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <atomic>
#include <numeric>

using namespace torch::stable;
using std::nullopt, std::optional, std::string, std::tuple, std::vector;
using torch::headeronly::Layout, torch::headeronly::MemoryFormat, torch::headeronly::ScalarType;
using Ints = vector<int64_t>;
using Tensors = vector<Tensor>;
#define OK(call) STABLE_TORCH_ERROR_CODE_CHECK(call)

using Everything = tuple<int64_t, double, bool, ScalarType, Layout, MemoryFormat, Device, optional<int64_t>,
                         vector<Ints>, optional<vector<double>>, vector<optional<Tensor>>>;
Everything echo(int64_t a, double b, bool c, ScalarType d, Layout e, MemoryFormat f, Device g,
                optional<int64_t> h, vector<Ints> i, optional<vector<double>> j, vector<optional<Tensor>> k) {
  return {a, b, c, d, e, f, g, h, i, j, k};
}
string greet(string name, optional<string> greeting) { return greeting.value_or("hello") + " " + name; }
Tensor add_(Tensor target, optional<Tensor> amount, double factor) {
  auto negative = subtract(new_zeros(target, {}), amount.value_or(full({}, 1)));
  return copy_(target, subtract(target, negative, factor));
}
Tensor first_row(Tensor x) { return select(x, 0, 0); }
Tensor unwritten(Tensor x) { return empty_like(x); }
Tensor doubled(Tensor x) { return subtract(x, x, -1); }
Tensor doubled_by_name(Tensor x) {
  StableIValue stack[] = {detail::from(x)};
  OK(aoti_torch_call_dispatcher("probe::doubled", "", stack));
  return detail::to<Tensor>(stack[0]);
}
void keep(optional<Tensor> x) {
  static auto* kept = new optional<Tensor>;
  *kept = x;
}
void fail(Tensor x, int64_t how) {
  if (how == 0) STD_TORCH_CHECK(false, "the extension refuses ", x.numel(), " elements");
  if (how == 1) aoti_torch_check(false, "fail", __FILE__, __LINE__, "a check has failed");
  if (how == 2) throw std::invalid_argument("an invalid argument");
  if (how == 3) throw 3;
  if (how == 4) select(x, 7, 0);
  if (how == 5) parallel_for(0, 64, 1, [](int64_t, int64_t) { throw std::runtime_error("a part has failed"); });
  if (how == 6) *static_cast<volatile int*>(nullptr) = 0;
}

STABLE_TORCH_LIBRARY(probe, m) {
  m.def("echo(int a, float b, bool c, ScalarType d, Layout e, MemoryFormat f, Device g, int? h, int[][] i, "
        "float[]? j, Tensor?[] k) -> (int, float, bool, ScalarType, Layout, MemoryFormat, Device, int?, "
        "int[][], float[]?, Tensor?[])");
  m.def("greet(str name='a, (b)', str? greeting=None) -> str");
  m.def("add_(Tensor(a!) target, Tensor? state=None, *, float factor=1) -> Tensor(a!)");
  m.def("first_row(Tensor(a) x) -> Tensor(a)").def("unwritten(Tensor x) -> Tensor");
  m.def("doubled(Tensor x) -> Tensor").def("probe::doubled.by_name(Tensor x) -> Tensor");
  m.def("keep(Tensor? x) -> ()").def("fail(Tensor x, int how) -> ()");
  m.def("scaled(Tensor x, Scalar factor) -> Tensor");
#ifdef TWICE
  m.def("keep(Tensor x) -> ()");
#endif
}
STABLE_TORCH_LIBRARY_IMPL(probe, CompositeExplicitAutograd, m) {
  m.impl("echo", TORCH_BOX(echo)).impl("greet", TORCH_BOX(greet)).impl("add_", TORCH_BOX(add_));
  m.impl("first_row", TORCH_BOX(first_row)).impl("unwritten", TORCH_BOX(unwritten));
  m.impl("doubled.by_name", TORCH_BOX(doubled_by_name)).impl("keep", TORCH_BOX(keep));
  m.impl("fail", TORCH_BOX(fail));
}
STABLE_TORCH_LIBRARY_IMPL(probe, CPU, m) { m.impl("doubled", TORCH_BOX(doubled)); }

#ifndef OLD
#include "extension_functions.h"
#endif
