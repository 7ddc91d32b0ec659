/* A stand-in for NVIDIA's driver library. -DMODE picks how it behaves. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TWO, NONE, ERROR, HANG, CRASH, INCOMPLETE, STUB };

static int visible[2], count;

static void uuid_text(int card, char *text) {
  sprintf(text, "GPU-a%da%da%da%d-a%da%d-a%da%d-a%da%d-a%da%da%da%da%da%d", card, card, card, card, card, card,
          card, card, card, card, card, card, card, card, card, card);
}

static void mark(const char *name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("MARKS"), name);
  fclose(fopen(path, "a"));
}

int cuInit(unsigned flags) {
  mark("cuda-was-asked");
  while (MODE == HANG) pause();
  if (MODE == CRASH) abort();
  if (MODE != TWO && MODE != INCOMPLETE) return MODE == NONE ? 100 : MODE == STUB ? 34 : 803;
  puts("a driver that talks");
  char *mask = strdup(getenv("CUDA_VISIBLE_DEVICES") ? getenv("CUDA_VISIBLE_DEVICES") : "0,1");
  for (char *entry = strtok(mask, ","); entry; entry = strtok(NULL, ","))
    for (int card = 0; card < 2; card++) {
      char uuid[64];
      uuid_text(card, uuid);
      if (!strcmp(entry, uuid) || (entry[0] == '0' + card && !entry[1])) visible[count++] = card;
    }
  return count ? 0 : 100;
}

#ifndef WITHOUT_COUNT
int cuDeviceGetCount(int *out) { return *out = count, count ? 0 : 3; }
#endif
int cuDeviceGet(int *out, int index) { return *out = visible[index], 0; }
int cuDeviceGetName(char *out, int size, int card) { return snprintf(out, size, "Stand-in %d", card), 0; }
int cuDeviceTotalMem_v2(size_t *out, int card) { return *out = (size_t)8 << 30, 0; }
int cuDeviceGetUuid_v2(char *out, int card) { return memset(out, 0xa0 + card, 16), 0; }
int cuDeviceGetPCIBusId(char *out, int size, int card) { return snprintf(out, size, "0000:3%c:00.0", 'A' + card), 0; }
int cuDeviceGetAttribute(int *out, int attribute, int card) { return *out = attribute == 75 ? 8 + card : 0, 0; }
int cuDriverGetVersion(int *out) { return *out = 12040, 0; }

/* The second card fails once a test has left the mark "sick". */
static unsigned word;
int cuDevicePrimaryCtxRetain(void **out, int card) {
  char path[4096];
  snprintf(path, sizeof path, "%s/sick", getenv("MARKS"));
  return card == 1 && !access(path, F_OK) ? 214 : 0;
}
int cuCtxSetCurrent(void *context) { return 0; }
int cuMemAlloc_v2(unsigned long long *out, size_t size) { return 0; }
int cuMemsetD32_v2(unsigned long long memory, unsigned value, size_t length) { return word = value, 0; }
int cuMemcpyDtoH_v2(void *out, unsigned long long memory, size_t size) { return memcpy(out, &word, 4), 0; }
