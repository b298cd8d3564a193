// The process forks or exits while other threads are inside the runtime.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host.h"

static atomic_bool stop;
static atomic_int rounds;

// Starts a thread and waits until it has counted a round.
static pthread_t start(void* (*body)(void*), void* argument) {
  pthread_t thread;
  int before = rounds;
  CHECK(!pthread_create(&thread, NULL, body, argument), "set-up: no thread");
  while (rounds == before) usleep(100);
  return thread;
}

// Runs `body` in a child process, which must exit with status 0 within thirty seconds.
static void in_child(void (*body)(void)) {
  pid_t child = fork();
  CHECK(child >= 0, "set-up: cannot fork");
  if (child == 0) {
    alarm(30);
    body();
    _exit(0);
  }
  int status;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) {
    fail("a child %s", WTERMSIG(status) == SIGALRM
                           ? "hung"
                           : text("was killed: %s", strsignal(WTERMSIG(status))));
  }
  CHECK(WEXITSTATUS(status) == 0, "a child exited with status %d", WEXITSTATUS(status));
}

static void* edit_registry(void* unused) {
  char name[64];
  for (int i = 0; !stop; i++, rounds++) {
    snprintf(name, sizeof name, "suite.busy%d", i % 512);
    if (i / 512 % 2) {
      call_global("ffi.FunctionRemoveGlobal", ARGS(str_arg(name)));
    } else {
      set_constant(name, i);
    }
  }
  return NULL;
}

static void use_registry(void) {
  expect_constant("suite.steady", 1);
  set_constant("suite.child", 2);
  expect_constant("suite.child", 2);
  CHECK(is_listed("suite.steady") && is_listed("suite.child"), "a child's registry lost a name");
}

// A child forked while another thread edits the registry can use it, as a data-loader worker does.
CASE(fork_while_registering) {
  set_constant("suite.steady", 1);
  pthread_t thread = start(edit_registry, NULL);
  int children = 0;
  for (double end = now() + 1.5; now() < end; children++) in_child(use_registry);
  stop = true;
  pthread_join(thread, NULL);
  return text("%d children used the registry", children);
}

static void* keep_calling(void* module) {
  for (;; rounds++) {
    expect_constant("suite.steady", 1);
    expect_version(module, 1);
    release(call_global("ffi.Array", ARGS(str_arg("too long to be stored inline"))));
    TVMFFIErrorSetRaisedFromCStr("ValueError", "expected");
    free(take_error());
  }
  return NULL;
}

static ssize_t write_slowly(void* cookie, const char* data, size_t size) {
  usleep(30000);
  return size;
}

static void exit_under_load(void) {
  Handle module = load(fixture("kernel_v1.so"));
  set_constant("suite.steady", 1);
  start(keep_calling, module);
  start(keep_calling, module);
  // Streams are flushed after all destructors, so a slow one lets the threads outlive them.
  fputs("log", fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_slowly}));
  exit(0);
}

// exit(0) while other threads still call ends the process with status 0.
CASE(exit_while_calling) {
  for (int i = 0; i < 5; i++) in_child(exit_under_load);
  return "exited with status 0 every time";
}
