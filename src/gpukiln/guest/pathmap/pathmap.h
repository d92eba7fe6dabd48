// pathmap runs a command, and all that it starts, with the paths that a container would give them.
//
// It needs no privilege and no namespace. A seccomp filter stops each system call that names a path, and pathmap, which
// traces the processes as a debugger would, turns that path into the host's. A "guest" path is one as the build spells it.
// This keeps accidents out of a build. It is no barrier against a program that means to get past it.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

// ---- tasks.c: the traced threads, and their memory ----

enum { MOST_TASKS = 2048 };

// Each program gets an area at an address that nothing else uses: first the image's loader, then two paths for each task.
#define AREA 0x6a0000000000UL
#define LOADER_BYTES (8UL << 20)
#define AREA_BYTES (LOADER_BYTES + MOST_TASKS * 2UL * PATH_MAX)

struct task {
  pid_t id;    // 0 in a free entry
  int memory;  // a descriptor of it
  struct user_regs_struct saved;  // the registers before pathmap changed them

  // From a call of execve to the first instruction of the new program.
  char program[PATH_MAX];       // as it was asked for
  char interpreters[PATH_MAX];  // for a script, the words to put before its name, each with its NUL
  size_t interpreters_bytes;
  bool is_mapping_area;
  long first_instruction;
};

struct task *find_task(pid_t id);
struct task *add_task(pid_t id);
void remove_task(struct task *task);
void open_memory(struct task *task);
void kill_tasks(void);
bool peek(const struct task *task, unsigned long address, void *data, size_t size);
bool poke(const struct task *task, unsigned long address, const void *data, size_t size);
int peek_path(const struct task *task, unsigned long address, char path[PATH_MAX]);
unsigned long lend(const struct task *task, int slot, const void *data, size_t size);
_Noreturn void die(const char *action);

// ---- paths.c: mounts, and following a guest path through its links ----
// Like the kernel, these and the functions below give a negative error number on failure.

struct mount {
  const char *place;  // in the guest; empty for its root
  const char *source;
  bool is_read_only;
};

struct path {
  char guest[PATH_MAX];
  char host[PATH_MAX];
  const struct mount *mount;
  bool exists;  // if not, its folder does
};

void add_mount(const char *place, const char *source, bool is_read_only);
int resolve(pid_t task, int folder, const char *text, bool follows_link, struct path *path);
int read_link(pid_t task, const struct path *path, char target[PATH_MAX]);
int name_folder(pid_t task, int folder, char guest[PATH_MAX]);

// ---- calls.c, programs.c and sockets.c: what is done about each system call ----

// A call's result is the kernel's, as it is or with changed registers, or else it is the value that is returned.
#define AS_IT_IS LONG_MIN
#define CHANGED (LONG_MIN + 1)

void install_filter(void);
long translate_call(struct task *task, struct user_regs_struct *registers);

void read_loader(const char *host_path);
long translate_execve(struct task *task, struct user_regs_struct *registers);
void map_area(struct task *task);
void start_program(struct task *task);

long translate_address(struct task *task, struct user_regs_struct *registers);
