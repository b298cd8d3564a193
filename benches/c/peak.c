// Runs a command without its output, and prints its nanoseconds and its peak resident bytes.
// A child starts with its parent's peak, so the parent has to be as small as this.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

int main(int argc, char** argv) {
  REQUIRE(argc > 1);
  double start = now();
  pid_t child = fork();
  if (child == 0) REQUIRE(freopen("/dev/null", "w", stdout) && execv(argv[1], argv + 1) == 0);
  int status;
  struct rusage usage;
  REQUIRE(wait4(child, &status, 0, &usage) == child && status == 0);
  printf("time %.0f\nmemory %ld\n", now() - start, usage.ru_maxrss * 1024);
  return 0;
}
