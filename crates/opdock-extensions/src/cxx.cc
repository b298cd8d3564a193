// Only C++ can throw, catch, and use its own `new`. All decisions are made in Rust.
#include <cstdint>
#include <ios>
#include <new>
#include <stdexcept>

namespace {

using Report = void (*)(void* error, const char* kind, const char* message);

// The kinds are those that Python gets from PyTorch for each type.
template <typename Body>
void catching(Report report, void* error, Body body) {
  try {
    body();
  } catch (const std::bad_alloc& caught) {
    report(error, "MemoryError", caught.what());
  } catch (const std::invalid_argument& caught) {
    report(error, "ValueError", caught.what());
  } catch (const std::out_of_range& caught) {
    report(error, "IndexError", caught.what());
  } catch (const std::exception& caught) {
    report(error, "RuntimeError", caught.what());
  } catch (...) {
    report(error, "RuntimeError", "the extension threw an exception of an unknown type");
  }
}

}  // namespace

extern "C" {

void opdock_try_kernel(void (*kernel)(uint64_t*, uint64_t, uint64_t), uint64_t* stack,
                       uint64_t arguments, uint64_t results, Report report, void* error) {
  catching(report, error, [&] { kernel(stack, arguments, results); });
}

void opdock_try_range(void (*body)(int64_t, int64_t, void*), int64_t begin, int64_t end,
                      void* context, Report report, void* error) {
  catching(report, error, [&] { body(begin, end, context); });
}

// A library from GCC 13 or later leaves this to libstdc++, and an older libstdc++ to the library.
void opdock_make_streams() { static std::ios_base::Init streams; }

void opdock_throw(const char* message) { throw std::runtime_error(message); }

uint64_t* opdock_new_box() { return new (std::nothrow) uint64_t(0); }

void opdock_delete_box(uint64_t* box) { delete box; }
}
