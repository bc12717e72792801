// Runs each of `kernels` on buffers read from the standard input, and writes the buffers back.
// A buffer ends where a forbidden page begins, so reading past it is a crash.

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

typedef void Kernel(void *const *args, long long block);
extern Kernel *const kernels[];

enum { PAGE = 65536, MAX_ARGS = 64 };

static size_t read_count(void) {
  unsigned long long count;
  if (fread(&count, sizeof count, 1, stdin) != 1) exit(2);
  return count;
}

int main(void) {
  for (Kernel *const *kernel = kernels; *kernel; kernel++) {
    size_t blocks = read_count(), count = read_count(), sizes[MAX_ARGS];
    void *args[MAX_ARGS];
    for (size_t i = 0; i < count; i++) {
      sizes[i] = read_count();
      size_t room = (sizes[i] + PAGE - 1) / PAGE * PAGE;
      char *pages = mmap(0, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (pages == MAP_FAILED || mprotect(pages + room, PAGE, PROT_NONE)) return 3;
      args[i] = pages + room - sizes[i];
      if (fread(args[i], 1, sizes[i], stdin) != sizes[i]) return 2;
    }
    for (size_t block = 0; block < blocks; block++) (*kernel)(args, block);
    for (size_t i = 0; i < count; i++) fwrite(args[i], 1, sizes[i], stdout);
  }
  return 0;
}
