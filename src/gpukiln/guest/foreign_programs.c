// Preloaded into every process of a cross-build, so that a build script finds itself on the machine that it builds for:
// uname names that machine, and a program for it is started through the emulator. The kernel's settings stay as they are.
//
// It is compiled twice, for the native programs and for the emulated ones, with these macros:
//   ARCH, MACHINE   the target's name for uname, and its number in an ELF header
//   EMULATOR        the words of the emulator's command
// Its functions may run after vfork, so they allocate only on the stack. They look at files by plain system calls,
// which the compilers' tracer does not take for a compiler's own.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

static char *const emulator[] = {EMULATOR, "-0"};
#define EMULATOR_WORDS (sizeof emulator / sizeof *emulator)

static __typeof__(execve) *real_execve, *real_execvpe;
static __typeof__(posix_spawn) *real_spawn, *real_spawnp;

__attribute__((constructor)) static void find_real_functions(void) {
  if (real_spawnp) return;
  real_execve = dlsym(RTLD_NEXT, "execve");
  real_execvpe = dlsym(RTLD_NEXT, "execvpe");
  real_spawn = dlsym(RTLD_NEXT, "posix_spawn");
  real_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
}

int uname(struct utsname *names) {
  if (syscall(SYS_uname, names)) return -1;
  strcpy(names->machine, ARCH);
  return 0;
}

static int is_program(const char *path) {
  struct stat status;
  if (syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0) || !S_ISREG(status.st_mode)) return 0;
  return !syscall(SYS_faccessat, AT_FDCWD, path, X_OK);
}

static int is_foreign(const char *path) {
  if (!is_program(path)) return 0;
  int file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  Elf64_Ehdr header;
  long length = syscall(SYS_read, file, &header, sizeof header);
  syscall(SYS_close, file);
  return length == sizeof header && !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_machine == MACHINE;
}

// The program that a name stands for on PATH, written into `found` if need be. Empty if there is none.
static const char *on_path(const char *name, char found[PATH_MAX]) {
  if (strchr(name, '/')) return name;
  const char *folder = getenv("PATH");
  while (folder) {
    const char *end = strchrnul(folder, ':');
    if (end - folder + strlen(name) + 2 <= PATH_MAX) {
      char *rest = mempcpy(found, folder, end - folder);
      if (rest != found) *rest++ = '/';
      strcpy(rest, name);
      if (is_program(found)) return found;
    }
    folder = *end ? end + 1 : NULL;
  }
  return "";
}

// How many words the emulator's command for a program with these arguments has at most, with the null that ends it.
static size_t command_length(char *const arguments[]) {
  size_t count = 0;
  while (arguments[count]) count++;
  return EMULATOR_WORDS + count + 4;
}

static char **fill(char *command[], const char *path, char *const arguments[]) {
  char **next = mempcpy(command, emulator, sizeof emulator);
  *next++ = *arguments ? *arguments++ : (char *)path;
  *next++ = "--";
  *next++ = (char *)path;
  while ((*next++ = *arguments++)) continue;
  return command;
}

int execve(const char *path, char *const arguments[], char *const variables[]) {
  find_real_functions();
  if (!is_foreign(path)) return real_execve(path, arguments, variables);
  char *command[command_length(arguments)];
  return real_execve(*emulator, fill(command, path, arguments), variables);
}

int execvpe(const char *name, char *const arguments[], char *const variables[]) {
  find_real_functions();
  char found[PATH_MAX];
  const char *path = on_path(name, found);
  if (!is_foreign(path)) return real_execvpe(name, arguments, variables);
  char *command[command_length(arguments)];
  return real_execve(*emulator, fill(command, path, arguments), variables);
}

// A call by name would go to the tracer, which has already counted this start.
static __typeof__(execve) own_execve __attribute__((alias("execve"), copy(execve)));
static __typeof__(execvpe) own_execvpe __attribute__((alias("execvpe"), copy(execvpe)));

int execv(const char *path, char *const arguments[]) { return own_execve(path, arguments, environ); }

int execvp(const char *name, char *const arguments[]) { return own_execvpe(name, arguments, environ); }

static int exec_listed(__typeof__(execve) *exec, const char *program, const char *first, va_list rest) {
  va_list counted;
  va_copy(counted, rest);
  size_t count = 1;
  while (va_arg(counted, char *)) count++;
  va_end(counted);
  char *arguments[count + 1];
  arguments[0] = (char *)first;
  for (size_t index = 1; index <= count; index++) arguments[index] = va_arg(rest, char *);
  return exec(program, arguments, environ);
}

int execl(const char *path, const char *first, ...) {
  va_list rest;
  va_start(rest, first);
  int status = exec_listed(own_execve, path, first, rest);
  va_end(rest);
  return status;
}

int execlp(const char *name, const char *first, ...) {
  va_list rest;
  va_start(rest, first);
  int status = exec_listed(own_execvpe, name, first, rest);
  va_end(rest);
  return status;
}

int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes, char *const arguments[], char *const variables[]) {
  find_real_functions();
  if (!is_foreign(path)) return real_spawn(child, path, actions, attributes, arguments, variables);
  char *command[command_length(arguments)];
  return real_spawn(child, *emulator, actions, attributes, fill(command, path, arguments), variables);
}

int posix_spawnp(pid_t *child, const char *name, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, char *const arguments[], char *const variables[]) {
  find_real_functions();
  char found[PATH_MAX];
  const char *path = on_path(name, found);
  if (!is_foreign(path)) return real_spawnp(child, name, actions, attributes, arguments, variables);
  char *command[command_length(arguments)];
  return real_spawn(child, *emulator, actions, attributes, fill(command, path, arguments), variables);
}
