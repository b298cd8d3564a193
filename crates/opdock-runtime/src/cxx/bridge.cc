// Carries calls and errors between C++ and the runtime. Only C++ can throw, catch, call a virtual
// function, and return an object by its own convention. All decisions are made in Rust.
#include <cstdint>
#include <cstring>
#include <exception>
#include <initializer_list>

namespace opdock {

enum Type : int32_t { kNone = 0, kInt = 1, kBool = 2, kRawStr = 8, kObject = 64 };

struct Raw {
  int32_t type;
  uint32_t length;
  int64_t payload;
};

// Functions of the runtime, as `Hooks` in mod.rs.
struct Hooks {
  int (*call_global)(const char* name, const Raw* args, int32_t count, Raw* result);
  int (*to_owned)(const Raw* view, Raw* out);
  int (*release)(void* object);
  void (*take_error)(void** error);
  void (*raise)(void* error);
  void (*raise_text)(const char* kind, const char* message);
};

extern "C" const Hooks opdock_cxx_hooks;
constexpr const Hooks& hooks = opdock_cxx_hooks;

// The layout of Any, String, Bytes and Optional<String>. Having a destructor makes C++ return it,
// like those, through a hidden pointer.
struct Any : Raw {
  Any() : Raw{} {}
  Any(Any&& other) : Raw(other.take()) {}
  ~Any() {
    if (type >= kObject) hooks.release(reinterpret_cast<void*>(payload));
  }
  Raw take() {
    Raw raw = *this;
    type = kNone;
    return raw;
  }
};

// The layout of a reference to an object, optional or not.
struct Ref {
  void* object;
  explicit Ref(Any&& any)
      : object(any.type >= kObject ? reinterpret_cast<void*>(any.take().payload) : nullptr) {}
  Ref(Ref&& other) : object(other.object) { other.object = nullptr; }
  ~Ref() { hooks.release(object); }
  Raw take() {
    Raw raw = view(object);
    object = nullptr;
    return raw;
  }
  static Raw view(void* object) {
    return object ? Raw{static_cast<int32_t*>(object)[2], 0, reinterpret_cast<int64_t>(object)}
                  : Raw{};
  }
};

}  // namespace opdock

using namespace opdock;

namespace tvm::ffi {

// Exceptions are matched by the name of their type, so this is the one that plugins throw.
class Error : public std::exception {
 public:
  explicit Error(void* error) : handle(error) {}
  Error(const Error&) = delete;
  Error(Error&& other) : handle(other.handle) { other.handle = nullptr; }
  ~Error() override { hooks.release(handle); }
  const char* what() const noexcept override { return static_cast<const char**>(handle)[5]; }
  void* handle;
};

}  // namespace tvm::ffi

// The virtual functions of a module, in order. Its header follows the vtable pointer.
struct OpdockModule {
  virtual const char* kind() = 0;
  virtual int property_mask() = 0;
  virtual Ref function(const Raw& name) = 0;
  virtual bool implements(const Raw& name) = 0;
  virtual Any doc(const Raw& name) = 0;
  virtual Any metadata(const Raw& name) = 0;
  virtual void write_to_file(const Raw& path, const Raw& format) = 0;
  virtual Ref write_formats() = 0;
  virtual Any save() = 0;
  virtual Any source(const Raw& format) = 0;
};

namespace {

using Self = OpdockModule*;

Raw view(Self self) { return Ref::view(self + 1); }
Raw flag(bool value) { return {kBool, 0, value}; }

Any call(const char* name, std::initializer_list<Raw> args) {
  Any result;
  if (hooks.call_global(name, args.begin(), static_cast<int32_t>(args.size()), &result) != 0) {
    void* error = nullptr;
    hooks.take_error(&error);
    throw tvm::ffi::Error(error);
  }
  return result;
}

// `args` are a method's name, as a pointer to a C string, and then its arguments.
Raw ask(Self self, const Raw* args) {
  const char* method = reinterpret_cast<const char*>(args[0].payload);
  auto is = [method](const char* name) { return std::strcmp(method, name) == 0; };
  if (is("kind")) return {kRawStr, 0, reinterpret_cast<int64_t>(self->kind())};
  if (is("property_mask")) return {kInt, 0, self->property_mask()};
  if (is("function")) return self->function(args[1]).take();
  if (is("doc")) return self->doc(args[1]).take();
  if (is("metadata")) return self->metadata(args[1]).take();
  if (is("source")) return self->source(args[1]).take();
  if (is("save")) return self->save().take();
  if (is("write_formats")) return self->write_formats().take();
  if (is("write_to_file")) return self->write_to_file(args[1], args[2]), flag(true);
  return {};
}

}  // namespace

#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wreturn-type-c-linkage"
extern "C" {

// Calls a virtual function of a module that is a C++ class, as a function of the ABI.
int opdock_cxx_ask(Self self, const Raw* args, int32_t, Raw* result) {
  try {
    *result = ask(self, args);
    return 0;
  } catch (const tvm::ffi::Error& error) {
    hooks.raise(error.handle);
  } catch (const std::exception& error) {
    hooks.raise_text("InternalError", error.what());
  } catch (...) {
    hooks.raise_text("InternalError", "a module threw an exception of an unknown type");
  }
  return -1;
}

// What C++ calls: the virtual functions of our modules, and the functions that it imports.
#define RETURNS(type, name, parameters, ...) \
  type opdock_cxx_##name parameters { return type(call(__VA_ARGS__)); }
#define NUMBER(type, name, parameters, ...)                                          \
  type opdock_cxx_##name parameters {                                                \
    return reinterpret_cast<type>(static_cast<intptr_t>(call(__VA_ARGS__).payload)); \
  }

NUMBER(const char*, kind, (Self m), "opdock.ModuleGetKindAddress", {view(m)})
NUMBER(intptr_t, property_mask, (Self m), "ffi.ModuleGetPropertyMask", {view(m)})
RETURNS(Ref, find_function, (Self m, const Raw& name, bool deep), "ffi.ModuleGetFunction",
        {view(m), name, flag(deep)})
NUMBER(intptr_t, find_implements, (Self m, const Raw& name, bool deep),
       "ffi.ModuleImplementsFunction", {view(m), name, flag(deep)})
RETURNS(Any, find_doc, (Self m, const Raw& name, bool deep), "ffi.ModuleGetFunctionDoc",
        {view(m), name, flag(deep)})
RETURNS(Any, find_metadata, (Self m, const Raw& name, bool deep), "ffi.ModuleGetFunctionMetadata",
        {view(m), name, flag(deep)})
Ref opdock_cxx_function(Self m, const Raw& name) {
  return opdock_cxx_find_function(m, name, false);
}
bool opdock_cxx_implements(Self m, const Raw& name) {
  return opdock_cxx_find_implements(m, name, false);
}
Any opdock_cxx_doc(Self m, const Raw& name) { return opdock_cxx_find_doc(m, name, false); }
Any opdock_cxx_metadata(Self m, const Raw& name) {
  return opdock_cxx_find_metadata(m, name, false);
}
RETURNS(void, write_to_file, (Self m, const Raw& path, const Raw& format), "ffi.ModuleWriteToFile",
        {view(m), path, format})
RETURNS(Ref, write_formats, (Self m), "ffi.ModuleGetWriteFormats", {view(m)})
RETURNS(Any, save, (Self m), "opdock.ModuleSaveToBytes", {view(m)})
RETURNS(Any, source, (Self m, const Raw& format), "ffi.ModuleInspectSource", {view(m), format})
RETURNS(void, import, (Self m, const Ref& other), "ffi.ModuleImportModule",
        {view(m), Ref::view(other.object)})
RETURNS(void, clear_imports, (Self m), "ffi.ModuleClearImports", {view(m)})
RETURNS(Ref, load, (const Raw& path), "ffi.ModuleLoadFromFile", {path})
RETURNS(void, visit_context, (const Ref& visit), "opdock.VisitContextSymbols",
        {Ref::view(visit.object)})
RETURNS(Any, stringify, (const Raw& value, const Raw& indent), "ffi.json.Stringify",
        {value, indent})

RETURNS(Any, deep_copy, (const Raw& value), "ffi.DeepCopy", {value})
RETURNS(Any, repr, (const Raw& value), "ffi.ReprPrint", {value})
NUMBER(intptr_t, hash, (const Raw& value), "ffi.RecursiveHash", {value})
NUMBER(intptr_t, eq, (const Raw& a, const Raw& b), "ffi.RecursiveEq", {a, b})
NUMBER(intptr_t, lt, (const Raw& a, const Raw& b), "ffi.RecursiveLt", {a, b})
NUMBER(intptr_t, le, (const Raw& a, const Raw& b), "ffi.RecursiveLe", {a, b})
NUMBER(intptr_t, gt, (const Raw& a, const Raw& b), "ffi.RecursiveGt", {a, b})
NUMBER(intptr_t, ge, (const Raw& a, const Raw& b), "ffi.RecursiveGe", {a, b})
RETURNS(Any, to_graph, (const Raw& value, const Raw& about), "ffi.ToJSONGraph", {value, about})
RETURNS(Any, from_graph, (const Raw& graph), "ffi.FromJSONGraph", {graph})
NUMBER(intptr_t, structural_hash, (const Raw& value, bool map, bool skip), "ffi.StructuralHash",
       {value, flag(map), flag(skip)})
NUMBER(intptr_t, structural_equal, (const Raw& a, const Raw& b, bool map, bool skip),
       "ffi.StructuralEqual", {a, b, flag(map), flag(skip)})
RETURNS(Ref, first_mismatch, (const Raw& a, const Raw& b, bool map, bool skip),
        "ffi.GetFirstStructuralMismatch", {a, b, flag(map), flag(skip)})
RETURNS(Ref, find_paths, (const Ref& root, const Ref& trail, bool prefix),
        "ffi.VisitErrorContext.FindAccessPaths",
        {Ref::view(root.object), Ref::view(trail.object), flag(prefix)})

// Up to release 0.1.12, an optional number is the number and a flag.
struct OldOptional {
  int value;
  bool is_set;
};
Any opdock_cxx_old_stringify(const Raw& value, const OldOptional& indent) {
  return opdock_cxx_stringify(value, indent.is_set ? Raw{kInt, 0, indent.value} : Raw{});
}

// With a `message`, that gets the error's text, or is emptied, and nothing is thrown.
Any opdock_cxx_parse(const Raw& text, Any* message) {
  auto report = [message](const char* problem) {
    Any old(static_cast<Any&&>(*message));
    Raw view{kRawStr, 0, reinterpret_cast<int64_t>(problem)};
    hooks.to_owned(&view, message);
  };
  try {
    Any value = call("ffi.json.Parse", {text});
    if (message) report("");
    return value;
  } catch (const tvm::ffi::Error& error) {
    if (!message) throw;
    report(error.what());
    return Any();
  }
}
}
