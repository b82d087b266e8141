/*===- Random.c - A function that older C libraries lack ------------------===*\
|*                                                                            *|
|* Debian's LLVM names temporary files with arc4random, which came with glibc *|
|* 2.36. Without that import, our binaries also run on Ubuntu 22.04.          *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#include <stdint.h>
#include <sys/random.h>

__attribute__((visibility("hidden"))) uint32_t arc4random() {
  /* If this fails, LLVM reports that it found no free name. */
  uint32_t value = 0;
  (void)getrandom(&value, sizeof(value), 0);
  return value;
}
