// The least that the kernel needs for a workspace of BUILD files: two processes that read each source
// of the benchmark's packages and link it, and write as many bytes as rulegen does. It loads nothing.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void check(int holds) {
  if (!holds) abort();
}

int main(int argc, char **argv) {
  check(argc == 4 && mkdir("floor-out", 0777) == 0);
  int packages = atoi(argv[1]), sources = atoi(argv[2]), bytes = atoi(argv[3]), status;
  char *text = calloc(bytes, 1), name[32], origin[64], byte;
  pid_t other = fork();
  for (int package = other == 0; package < packages; package += 2) {
    sprintf(name, "floor-out/p%d", package);
    check(mkdir(name, 0777) == 0);
    int folder = open(name, O_RDONLY), file = openat(folder, "BUILD.bazel", O_WRONLY | O_CREAT, 0666);
    check(write(file, text, bytes) == bytes && close(file) == 0);
    for (int source = 0; source < sources; source++) {
      sprintf(name, "op%d_test.py", source);
      sprintf(origin, "../../p%d/%s", package, name);
      file = open(origin + 6, O_RDONLY);
      check(read(file, &byte, 1) == 0 && close(file) == 0 && symlinkat(origin, folder, name) == 0);
    }
    close(folder);
  }
  if (other) check(wait(&status) == other && status == 0 && puts("done") >= 0);
}
