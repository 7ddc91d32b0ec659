// The least that a run of the programs t0, t1, ... can cost with rulegen's guarantees: two workers
// that give each a link in a checked folder, a pipe and a process group, and one process that reports.
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void check(int holds) {
  if (!holds) abort();
}

static void work(int jobs) {
  char folder[] = "floorXXXXXX", name[32] = "", origin[32], byte;
  check(mkdtemp(folder) && chdir(folder) == 0);
  for (int number, status, output[2]; read(jobs, &number, sizeof number) > 0 && number >= 0;) {
    struct stat seen;
    for (int folders = 0; folders < 3; folders++) lstat(".", &seen);
    unlink(name);
    sprintf(name, "./t%d", number);
    sprintf(origin, "../t%d", number);
    check(symlink(origin, name) == 0 && utimensat(AT_FDCWD, ".", NULL, 0) == 0 && pipe2(output, O_CLOEXEC) == 0);
    pid_t test = vfork();
    if (test == 0) {
      setpgid(0, 0);
      dup2(output[1], 1);
      dup2(output[1], 2);
      execl(name, name, NULL);
      _exit(1);
    }
    check(waitpid(test, &status, 0) == test && status == 0);
    kill(-test, SIGKILL);
    check(close(output[1]) == 0 && read(output[0], &byte, 1) == 0 && close(output[0]) == 0);
    check(write(jobs, &number, sizeof number) > 0);
  }
  _exit(0);
}

int main(int argc, char **argv) {
  check(argc == 2);
  int count = atoi(argv[1]), next = 0, ends[2];
  struct pollfd workers[2];
  for (int at = 0; at < 2; at++, next++) {
    check(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    if (fork() == 0) work(ends[1]);
    workers[at] = (struct pollfd){ends[0], POLLIN, 0};
    check(write(ends[0], &next, sizeof next) > 0);
  }
  // The short time slice that rulegen asks for too.
  struct {
    uint32_t size, policy;
    uint64_t flags, priorities, runtime, deadline, period;
  } prompt = {.size = sizeof prompt, .runtime = 100000};
  syscall(SYS_sched_setattr, 0, &prompt, 0);
  for (int done = 0, number; done < count;) {
    poll(workers, 2, -1);
    for (int at = 0; at < 2; at++) {
      if (!workers[at].revents) continue;
      check(read(workers[at].fd, &number, sizeof number) > 0 && write(1, "PASS\n", 5) > 0);
      done++;
      number = next < count ? next++ : -1;
      check(write(workers[at].fd, &number, sizeof number) > 0);
    }
  }
  while (wait(NULL) > 0) continue;
}
