/* A stand-in for AMD's run-time library. -DMODE picks how it behaves, and -DROCM5 the old layout. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TWO, NONE, ERROR, HANG, CRASH, INCOMPLETE };

#ifndef WITHOUT_COUNT
int hipGetDeviceCount(int *out) {
  while (MODE == HANG) pause();
  if (MODE == CRASH) abort();
  *out = 2;
  return MODE == NONE ? 100 : MODE == ERROR ? 35 : 0;
}
#endif

static int describe(char *properties, int size, int arch_at, int card) {
  memset(properties, 0, size);
  strcpy(properties, card ? "Stand-in Radeon" : "Stand-in Instinct");
  strcpy(properties + arch_at, card ? "gfx1100" : "gfx942:sramecc+:xnack-");
  return 0;
}

#ifdef ROCM5
int hipGetDeviceProperties(char *properties, int card) { return describe(properties, 792, 396, card); }
#else
int hipGetDevicePropertiesR0600(char *properties, int card) { return describe(properties, 1472, 1160, card); }
#endif
int hipDeviceTotalMem(size_t *out, int card) { return *out = (size_t)24 << 30, 0; }
int hipDeviceGetPCIBusId(char *out, int size, int card) { return snprintf(out, size, "0000:c%d:00.0", card), 0; }
int hipDeviceGetUuid(char *out, int card) { return memcpy(out, card ? "fedcba9876543210" : "0123456789abcdef", 16), 0; }
int hipDriverGetVersion(int *out) { return *out = 60342131, 0; }
