// The second part of extension.cc: operators that pass their arguments on to the C functions.

using H = AtenTensorHandle;
using Sizes = const int64_t*;

#if TORCH_VERSION_MINOR < 16
// Those of later releases, as their headers declare them.
extern "C" {
using Box = struct InferenceModeGuardOpaque*;
int32_t aoti_torch_device_type_mtia(), torch_has_storage(H, bool*), torch_is_conj(H, bool*), torch_is_neg(H, bool*);
int32_t torch_create_inference_mode_guard(bool, Box*), torch_delete_inference_mode_guard(Box);
bool torch_is_inference_mode_enabled(), torch_is_warn_always_enabled();
int32_t torch_call_dispatcher_v2(const char*, const char*, uint64_t*, uint64_t, uint64_t);
int32_t torch_library_impl_v2(TorchLibraryHandle, const char*, void (*)(uint64_t*, uint64_t, uint64_t), uint64_t, uint64_t);
int32_t torch_symint_from_int(int64_t, int64_t*), torch_symint_guard_int(int64_t, const char*, int64_t, int64_t*);
int32_t torch_symint_maybe_as_int(int64_t, int64_t*, bool*), torch_incref_symint(int64_t), torch_decref_symint(int64_t);
int32_t aoti_torch_synchronize_device(int32_t), aoti_torch_aten_add_Tensor(H, H, double, H*);
int32_t aoti_torch_aten_all(H, H*), aoti_torch_aten_all_dim(H, int64_t, int32_t, H*);
int32_t aoti_torch_aten_all_dims(H, Sizes*, int64_t, int32_t, H*), aoti_torch_aten_equal(H, H, int32_t*);
int32_t aoti_torch_aten_empty_strided(Sizes, int64_t, Sizes, int64_t, int32_t*, int32_t*, int32_t*, int32_t, int32_t*, H*);
int32_t aoti_torch_aten_expand(H, Sizes, int64_t, int32_t, H*), aoti_torch_aten_nonzero(H, H*);
int32_t aoti_torch_aten_index_fill__int_Scalar(H, int64_t, H, double), aoti_torch_aten_index_fill__int_Tensor(H, int64_t, H, H);
int32_t aoti_torch_aten_median(H, H*), aoti_torch_aten_median_dim(H, int64_t, int32_t, H*, H*);
int32_t aoti_torch_aten_repeat_interleave_Tensor(H, int64_t*, H*);
int32_t aoti_torch_aten_repeat_interleave_self_Tensor(H, H, int64_t*, int64_t*, H*);
int32_t aoti_torch_aten_repeat_interleave_self_int(H, int64_t, int64_t*, int64_t*, H*);
int32_t aoti_torch_aten_roll(H, Sizes, int64_t, Sizes, int64_t, H*);
int32_t aoti_torch_aten_slice_Tensor(H, int64_t, int64_t*, int64_t*, int64_t, H*);
}
#endif

// Calls a function whose last parameter receives its result.
#define ASK(type, function, ...) ([&] { type answer{}; OK(function(__VA_ARGS__ __VA_OPT__(, ) &answer)); return answer; }())
#define MAKE(function, ...) Tensor(ASK(H, function, __VA_ARGS__))

// Each letter of `kinds` takes the next argument: T a tensor, L all the tensors, i 64 bits, I a count
// and that many integers, s the text, n none, and ? an optional of the kind after it.
Tensors aten(string name, string overload, string kinds, Tensors tensors, Ints numbers, string text, string results) {
  size_t kind = 0, tensor = 0, number = 0;
  std::function<StableIValue()> next = [&]() -> StableIValue {
    switch (kinds[kind++]) {
      case 'T': return detail::from(tensors[tensor++]);
      case 'L': return detail::from(tensors);
      case 'i': return numbers[number++];
      case 's': return detail::from(text);
      case '?': return detail::from(optional(next()));
      case 'I': {
        auto start = numbers.begin() + number + 1;
        number += start[-1] + 1;
        return detail::from(Ints(start, start + start[-1]));
      }
      default: return 0;
    }
  };
  vector<StableIValue> stack;
  while (kind < kinds.size()) stack.push_back(next());
  stack.resize(stack.size() + 2);
  OK(torch_call_dispatcher(name.c_str(), overload.c_str(), stack.data(), TORCH_ABI_VERSION));
  Tensors all;
  for (size_t at = 0; at < results.size(); at++) {
    all.push_back(results[at] == 'T' ? detail::to<Tensor>(stack[at]) : MAKE(aoti_torch_scalar_to_tensor_bool, stack[at] & 1));
  }
  return all;
}

Tensors function(string name, Tensors t, Ints n, double x, string text) {
  H a = t.size() > 0 ? t[0].get() : nullptr, b = t.size() > 1 ? t[1].get() : nullptr;
  int64_t count = n.size(), half = count / 2;
  int32_t cpu = aoti_torch_device_type_cpu(), dtype = aoti_torch_dtype_float32();
  Sizes all = n.data(), rest = all + half;
#define RETURNS(function, ...) if (name == #function) return {MAKE(aoti_torch_##function, __VA_ARGS__)};
#define WRITES(function, ...) if (name == #function) { OK(aoti_torch_##function(__VA_ARGS__)); return {t[0]}; }
#define NUMBER(kind, type) \
  if (name == #kind) return {MAKE(aoti_torch_scalar_to_tensor_##kind, ASK(type, aoti_torch_item_##kind, a))};
  NUMBER(float32, float) NUMBER(float64, double) NUMBER(bool, bool)
  NUMBER(int8, int8_t) NUMBER(int16, int16_t) NUMBER(int32, int32_t) NUMBER(int64, int64_t)
  NUMBER(uint8, uint8_t) NUMBER(uint16, uint16_t) NUMBER(uint32, uint32_t) NUMBER(uint64, uint64_t)
  if (name == "float16") return {full({}, ASK(c10::Half, aoti_torch_item_float16, a))};
  if (name == "bfloat16") return {full({}, ASK(c10::BFloat16, aoti_torch_item_bfloat16, a))};
  if (name == "complex64") return {full({}, ASK(c10::complex<float>, aoti_torch_item_complex64, a).imag())};
  RETURNS(aten_narrow, a, n[0], n[1], n[2])
  RETURNS(aten_amax, a, all + 1, count - 1, n[0])
  RETURNS(aten_pad, a, all, count, text.c_str(), &x)
  RETURNS(aten_subtract_Tensor, a, b, x)
  RETURNS(aten_new_zeros, a, all, count, nullptr, nullptr, &cpu, -1, nullptr)
  RETURNS(aten_full, all, count, x, nullptr, nullptr, nullptr, 0, nullptr)
  RETURNS(clone, a)
  RETURNS(as_strided, a, all, rest)
  RETURNS(_reinterpret_tensor, a, half, all, rest, int64_t(x))
  WRITES(aten_fill__Scalar, a, x) WRITES(zero_, a) WRITES(copy_, a, b, 0) WRITES(tensor_copy_, b, a)
  if (name == "new_empty") return {fill_(MAKE(aoti_torch_aten_new_empty, a, all, count, &dtype, nullptr, nullptr, 0, nullptr), x)};
  if (name == "empty_strided") return {fill_(MAKE(aoti_torch_empty_strided, half, all, rest, dtype, cpu, -1), x)};
  if (name == "blob") return {clone(MAKE(aoti_torch_create_tensor_from_blob, t[0].data_ptr(), half, all, rest, 1, dtype, cpu, -1))};
  if (name == "blob_v2") return {clone(from_blob(t[0].mutable_data_ptr(), {all, size_t(half)}, {rest, size_t(half)}, Device("cpu"), ScalarType::Float))};
  if (name == "owned_blob") return {from_blob(new float[2]{1, 2}, {2}, {1}, Device("cpu"), ScalarType::Float, [](void* it) { delete[] static_cast<float*>(it); })};
  if (name == "undefined") return {Tensor()};

  RETURNS(aten_add_Tensor, a, b, x) RETURNS(aten_all, a) RETURNS(aten_all_dim, a, n[0], n[1])
  RETURNS(aten_all_dims, a, &all, count, 0) RETURNS(aten_expand, a, all, count, 0) RETURNS(aten_nonzero, a)
  RETURNS(aten_median, a) RETURNS(aten_roll, a, all, half, rest, half)
  RETURNS(aten_slice_Tensor, a, n[0], &n[1], nullptr, n[2])
  RETURNS(aten_repeat_interleave_Tensor, a, nullptr) RETURNS(aten_repeat_interleave_self_int, a, n[0], &n[1], nullptr)
  RETURNS(aten_repeat_interleave_self_Tensor, a, b, &n[0], nullptr)
  WRITES(aten_index_fill__int_Scalar, a, n[0], b, x) WRITES(aten_index_fill__int_Tensor, a, n[0], b, t[2].get())
  if (name == "aten_equal") return {MAKE(aoti_torch_scalar_to_tensor_bool, ASK(int32_t, aoti_torch_aten_equal, a, b))};
  if (name == "aten_empty_strided") return {fill_(MAKE(aoti_torch_aten_empty_strided, all, half, rest, half, nullptr, nullptr, nullptr, 0, nullptr), x)};
  if (name == "aten_median_dim") {
    H values;
    auto indices = MAKE(aoti_torch_aten_median_dim, a, n[0], n[1], &values);
    return {Tensor(values), indices};
  }
  if (name == "lacking") OK(aoti_torch_scatter_out(a, a, 0, a, a));
  throw std::invalid_argument(name);
}

Ints describe(Tensor x) {
  x = narrow(x, 0, 1, x.size(0) - 1).set_requires_grad(false);
  Ints facts = {x.defined(), Tensor().defined(), x.dim(), x.numel(), x.size(-1), x.stride(-1), x.is_contiguous(),
                x.storage_offset(), x.get_device_index(), x.is_cpu(), int(x.layout()), int(x.scalar_type()),
                int64_t(x.element_size()), x.const_data_ptr() == x.data_ptr(),
                ASK(int64_t, aoti_torch_get_storage_size, x.get()), ASK(int64_t, aoti_torch_get_storage_numel, x.get())};
  facts.insert(facts.end(), x.sizes().begin(), x.sizes().end());
  facts.insert(facts.end(), x.strides().begin(), x.strides().end());
  return facts;
}

// The conversions of dtypes, devices, layouts and formats call all their constants, and this gives
// their numbers by name.
int64_t constant(string name) {
  void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  return reinterpret_cast<int32_t (*)()>(dlsym(library, name.c_str()))();
}

Ints miscellany() {
  auto list = ASK(StableListHandle, torch_new_list_reserve_size, 1);
  OK(torch_list_push_back(list, 1) || torch_list_set_item(list, 0, 7));
  auto item = detail::to<Ints>(detail::from(list))[0];
  bool had_gradients = aoti_torch_grad_mode_is_enabled();
  aoti_torch_grad_mode_set_enabled(false);
  bool has_gradients = aoti_torch_grad_mode_is_enabled();
  aoti_torch_grad_mode_set_enabled(had_gradients);
  return {item, has_gradients, Device("cuda:1").index(), Device("cpu").index(), aoti_torch_abi_version() >= TORCH_ABI_VERSION,
          int64_t(aoti_torch_dtype_element_size(aoti_torch_dtype_float8_e8m0fnu())), aoti_torch_dtype_float4_e2m1fn_x2()};
}

Ints newer(Tensor x) {
  auto guard = ASK(InferenceModeGuardOpaque*, torch_create_inference_mode_guard, true);
  bool inside = torch_is_inference_mode_enabled(), is_known;
  OK(torch_delete_inference_mode_guard(guard));
  int64_t word = ASK(int64_t, torch_symint_from_int, -5), value;
  OK(torch_incref_symint(word) || torch_decref_symint(word) || torch_symint_maybe_as_int(word, &value, &is_known));
  StableIValue stack[] = {detail::from(x), 0, 0};
  OK(torch_call_dispatcher_v2("aten::select", "int", stack, 0x0210ull << 48, 0x0210ull << 48));
  return {inside, torch_is_inference_mode_enabled(), value, is_known, ASK(int64_t, torch_symint_guard_int, word, "", 0),
          ASK(bool, torch_has_storage, x.get()), ASK(bool, torch_is_conj, x.get()), ASK(bool, torch_is_neg, x.get()),
          torch_is_warn_always_enabled(), aoti_torch_device_type_mtia(), detail::to<Tensor>(stack[0]).dim()};
}

// The sum of a range, from one total for each thread. Each part has a loop within it.
int64_t total(int64_t begin, int64_t end, int64_t grain) {
  Ints totals(get_num_threads());
  parallel_for(begin, end, grain, [&](int64_t first, int64_t last) {
    int64_t& sum = totals.at(ASK(uint32_t, torch_get_thread_idx));
    parallel_for(first, last, 1, [&](int64_t from, int64_t to) {
      for (; from < to; from++) sum += from;
    });
  });
  return std::accumulate(totals.begin(), totals.end(), int64_t(0));
}

void warn(string text) { aoti_torch_warn("warn", __FILE__, __LINE__, text.c_str()); }

// What the driver and the ABI say of the current device and stream, under each kind of guard.
Ints places(Tensor x) {
  auto driver = reinterpret_cast<int (*)(int64_t*)>(dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuCtxGetCurrent"));
  Ints facts;
  auto look = [&](void* expected) {
    auto current = accelerator::getCurrentStream(-1);
    void* stream = ASK(void*, aoti_torch_get_current_cuda_stream, -1);
    facts.insert(facts.end(), {ASK(int64_t, driver), accelerator::getCurrentDeviceIndex(),
                               stream == expected && current.nativeHandle() == stream && !current.id() == !stream});
  };
  void* own = ASK(void*, aoti_torch_get_current_cuda_stream, x.get_device_index());
  look(own);
  {
    accelerator::DeviceGuard guard(1);
    look(nullptr);
    guard.set_index(0);
    look(own);
  }
  auto guard = ASK(CUDAGuardHandle, aoti_torch_create_cuda_guard, 0);
  OK(aoti_torch_cuda_guard_set_index(guard, 1));
  look(nullptr);
  OK(aoti_torch_delete_cuda_guard(guard));
  void* pooled = ASK(void*, torch_get_cuda_stream_from_pool, false, 0);
  auto stream_guard = ASK(CUDAStreamGuardHandle, aoti_torch_create_cuda_stream_guard, pooled, 0);
  look(pooled);
  OK(aoti_torch_delete_cuda_stream_guard(stream_guard));
  look(own);
  OK(torch_set_current_cuda_stream(pooled, 0) || torch_cuda_stream_synchronize(pooled, 0) || aoti_torch_synchronize_device(0));
  look(pooled);
  OK(aoti_torch_cuda_caching_allocator_raw_delete(ASK(void*, aoti_torch_cuda_caching_allocator_raw_alloc, 100)));
  int64_t size = 1;
  Tensor pinned = MAKE(aoti_torch_empty_strided_pinned, 1, &size, &size, aoti_torch_dtype_uint8(), aoti_torch_device_type_cpu(), -1);
  facts.insert(facts.end(), {int64_t(own), *aten("aten::is_pinned", "", "Tn", {pinned}, {}, "", "b")[0].const_data_ptr<bool>()});
  return facts;
}

void check_cuda(int64_t code) {
  using cudaError_t = int;
  STD_CUDA_CHECK(code);
}

STABLE_TORCH_LIBRARY_FRAGMENT(probe, m) {
  m.set_python_module("nothing");
  m.def("aten(str name, str overload, str kinds, Tensor[] tensors, int[] numbers, str text, str results) -> Tensor[]");
  m.def("function(str name, Tensor[] tensors, int[] numbers=[], float number=0, str text='') -> Tensor[]");
  m.def("describe(Tensor x) -> int[]", {at::Tag::pt2_compliant_tag}).def("constant(str name) -> int");
  m.def("miscellany() -> int[]").def("newer(Tensor x) -> int[]").def("total(int begin, SymInt end, int grain) -> int");
  m.def("warn(str text) -> ()").def("places(Tensor x) -> int[]").def("check_cuda(int code) -> ()");
}
STABLE_TORCH_LIBRARY_IMPL(probe, CompositeExplicitAutograd, m) {
  m.impl("aten", TORCH_BOX(aten)).impl("function", TORCH_BOX(function)).impl("describe", TORCH_BOX(describe));
  m.impl("constant", TORCH_BOX(constant)).impl("miscellany", TORCH_BOX(miscellany));
  m.impl("warn", TORCH_BOX(warn)).impl("check_cuda", TORCH_BOX(check_cuda));
}
STABLE_TORCH_LIBRARY_IMPL(probe, CUDA, m) { m.impl("places", TORCH_BOX(places)); }

// The oldest way to register a kernel, and the newest.
static int registered = [] {
  TorchLibraryHandle library;
  aoti_torch_library_init_impl("probe", "CompositeExplicitAutograd", __FILE__, __LINE__, &library);
  static std::unique_ptr<TorchLibraryOpaque, int32_t (*)(TorchLibraryHandle)> kept(library, aoti_torch_delete_library_object);
  aoti_torch_library_impl(library, "total", TORCH_BOX(total));
  return aoti_torch_abi_version() >= 0x0210ull << 48 &&
         torch_library_impl_v2(library, "newer", TORCH_BOX(newer), 0x0210ull << 48, 0x0210ull << 48);
}();
