// The traced threads, and reading and writing their memory.

#include "pathmap.h"

#include <signal.h>

enum { OWN_FAILURE = 125 };  // the exit status that Docker and Podman give for theirs

static struct task tasks[MOST_TASKS];
static int used;  // no later entry has ever held a task

_Noreturn void die(const char *action) {
  fprintf(stderr, "error: pathmap: %s: %s\n", action, strerror(errno));
  _exit(OWN_FAILURE);
}

struct task *find_task(pid_t id) {
  for (int i = 0; i < used; i++) {
    if (tasks[i].id == id) return &tasks[i];
  }
  return NULL;
}

struct task *add_task(pid_t id) {
  struct task *task = find_task(0);
  if (!task && used == MOST_TASKS) {
    errno = EAGAIN;
    die("the build has too many processes and threads at once; lower --jobs");
  }
  if (!task) task = &tasks[used++];
  task->id = id;
  task->memory = -1;
  task->is_mapping_area = false;
  open_memory(task);
  return task;
}

void remove_task(struct task *task) {
  close(task->memory);
  task->id = 0;
}

void open_memory(struct task *task) {
  char path[32];
  sprintf(path, "/proc/%d/mem", task->id);
  close(task->memory);
  task->memory = open(path, O_RDWR);
}

void kill_tasks(void) {
  for (int i = 0; i < used; i++) {
    if (tasks[i].id) kill(tasks[i].id, SIGKILL);
  }
}

bool peek(const struct task *task, unsigned long address, void *data, size_t size) {
  return pread(task->memory, data, size, address) == (ssize_t)size;
}

bool poke(const struct task *task, unsigned long address, const void *data, size_t size) {
  return pwrite(task->memory, data, size, address) == (ssize_t)size;
}

int peek_path(const struct task *task, unsigned long address, char path[PATH_MAX]) {
  ssize_t size = pread(task->memory, path, PATH_MAX, address);  // it stops where the memory ends
  if (size > 0 && memchr(path, '\0', size)) return 0;
  return size == PATH_MAX ? -ENAMETOOLONG : -EFAULT;
}

// Puts the data into one of the task's two slots in the area, and returns its address there.
unsigned long lend(const struct task *task, int slot, const void *data, size_t size) {
  unsigned long address = AREA + LOADER_BYTES + ((task - tasks) * 2UL + slot) * PATH_MAX;
  return poke(task, address, data, size) ? address : 1;  // the kernel refuses the address 1
}
