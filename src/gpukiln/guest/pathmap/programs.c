// Starting a program. The kernel would take a script's interpreter, and every program's loader, from the host.
//
// So pathmap reads a script's first line itself. And before a new program's first instruction, it puts the image's
// loader beside the host's and starts that one, so that the program runs on the image's C library.

#include "pathmap.h"

#include <elf.h>
#include <sys/mman.h>

enum { MOST_INTERPRETERS = 4, FIRST_LINE_BYTES = 256 };  // as in the kernel
#define MMAP_AND_STOP 0xcc050f00000009b8  // mov $SYS_mmap, %eax; syscall; int3

static const Elf64_Ehdr *loader;

void read_loader(const char *host_path) {
  int file = open(host_path, O_RDONLY | O_CLOEXEC);
  if (file < 0) die(host_path);
  loader = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
  if (loader == MAP_FAILED) die(host_path);
}

// ---- Before execve ----

// Whether it is a script. If so, `line` gets what follows its "#!".
static bool read_first_line(const char *host_path, char line[FIRST_LINE_BYTES]) {
  char start[FIRST_LINE_BYTES + 1] = {0};
  int file = open(host_path, O_RDONLY | O_NONBLOCK);
  ssize_t size = read(file, start, FIRST_LINE_BYTES);
  close(file);
  if (size < 2 || strncmp(start, "#!", 2)) return false;
  size_t end = strcspn(start, "\n");
  while (start[end - 1] == ' ' || start[end - 1] == '\t') end--;
  start[end] = '\0';
  strcpy(line, start + 2 + strspn(start + 2, " \t"));
  return true;
}

static void put_first(struct task *task, const char *word) {
  size_t size = strlen(word) + 1;
  memmove(task->interpreters + size, task->interpreters, task->interpreters_bytes);
  memcpy(task->interpreters, word, size);
  task->interpreters_bytes += size;
}

long translate_execve(struct task *task, struct user_regs_struct *registers) {
  int error = peek_path(task, registers->rdi, task->program);
  if (error) return error;
  task->interpreters_bytes = 0;
  const char *program = task->program;
  char line[FIRST_LINE_BYTES];
  for (int depth = 0; depth <= MOST_INTERPRETERS; depth++) {
    struct path path;
    error = program[0] ? resolve(task->id, AT_FDCWD, program, true, &path) : -ENOENT;
    if (error) return error;
    if (access(path.host, X_OK)) return -errno;
    if (!read_first_line(path.host, line)) {
      registers->rdi = lend(task, 0, path.host, strlen(path.host) + 1);
      return CHANGED;
    }
    if (!line[0]) return -ENOEXEC;
    char *end = line + strcspn(line, " \t");
    if (*end) put_first(task, end + strspn(end, " \t"));
    *end = '\0';
    put_first(task, line);
    program = line;
  }
  return -ELOOP;
}

// ---- After it ----

// Only a process itself can map memory, so its first instruction makes way for one that does.
void map_area(struct task *task) {
  ptrace(PTRACE_GETREGS, task->id, 0, &task->saved);
  struct user_regs_struct registers = task->saved;
  registers.rdi = AREA;
  registers.rsi = AREA_BYTES;
  registers.rdx = PROT_READ | PROT_WRITE | PROT_EXEC;
  registers.r10 = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
  registers.r8 = -1;
  registers.r9 = 0;
  task->first_instruction = ptrace(PTRACE_PEEKTEXT, task->id, registers.rip, 0);
  ptrace(PTRACE_POKETEXT, task->id, registers.rip, MMAP_AND_STOP);
  ptrace(PTRACE_SETREGS, task->id, 0, &registers);
  task->is_mapping_area = true;
}

static bool copy_loader(const struct task *task) {
  const char *file = (const char *)loader;
  const Elf64_Phdr *segments = (const Elf64_Phdr *)(file + loader->e_phoff);
  for (const Elf64_Phdr *each = segments; each < segments + loader->e_phnum; each++) {
    if (each->p_type == PT_LOAD && !poke(task, AREA + each->p_vaddr, file + each->p_offset, each->p_filesz)) return false;
  }
  return true;
}

// What the kernel leaves on a new program's stack: the count of its arguments, then their addresses, a 0, those of its
// variables, a 0, and pairs of a kind and a value up to the kind AT_NULL.
struct stack {
  unsigned long *words;
  size_t first_pair;
  size_t length;
};

static bool read_stack(const struct task *task, struct stack *stack) {
  for (size_t room = 512;; room *= 2) {
    stack->words = reallocarray(stack->words, room, sizeof *stack->words);
    if (!stack->words) die("reallocarray");
    ssize_t size = pread(task->memory, stack->words, room * sizeof *stack->words, task->saved.rsp);
    if (size <= 0) return false;
    size_t known = size / sizeof *stack->words;
    size_t at = stack->words[0] + 2;
    while (at < known && stack->words[at]) at++;
    stack->first_pair = ++at;
    while (at < known && stack->words[at] != AT_NULL) at += 2;
    stack->length = at + 2;
    if (stack->length <= known) return true;
    if (known < room) return false;
  }
}

static unsigned long *value_of(const struct stack *stack, unsigned long kind) {
  size_t at = stack->first_pair;
  while (stack->words[at] != kind && stack->words[at] != AT_NULL) at += 2;
  return &stack->words[at + 1];
}

// Writes it again a little lower, with the program's name in the guest, and for a script with its interpreters first.
static bool write_stack(struct task *task, struct stack *stack) {
  size_t program_bytes = strlen(task->program) + 1;
  unsigned long program = task->saved.rsp + stack->length * sizeof *stack->words - program_bytes;
  unsigned long interpreters = program - task->interpreters_bytes;
  *value_of(stack, AT_EXECFN) = program;

  unsigned long start[1 + 2 * (MOST_INTERPRETERS + 1)] = {stack->words[0]};
  size_t count = 1;
  for (size_t at = 0; at < task->interpreters_bytes; at += strlen(task->interpreters + at) + 1) {
    start[count++] = interpreters + at;
    start[0]++;
    stack->words[1] = program;
  }
  size_t start_bytes = count * sizeof *start;
  size_t rest_bytes = (stack->length - 1) * sizeof *stack->words;
  task->saved.rsp = (interpreters - start_bytes - rest_bytes) & ~15UL;
  return poke(task, program, task->program, program_bytes) &&
         poke(task, interpreters, task->interpreters, task->interpreters_bytes) &&
         poke(task, task->saved.rsp, start, start_bytes) &&
         poke(task, task->saved.rsp + start_bytes, stack->words + 1, rest_bytes);
}

static bool prepare(struct task *task) {
  static struct stack stack;
  if (!read_stack(task, &stack)) return false;
  unsigned long *loader_address = value_of(&stack, AT_BASE);
  if (*loader_address) {  // else the program is static
    if (!copy_loader(task)) return false;
    *loader_address = AREA;
    task->saved.rip = AREA + loader->e_entry;
  }
  return write_stack(task, &stack);
}

void start_program(struct task *task) {
  task->is_mapping_area = false;
  ptrace(PTRACE_POKETEXT, task->id, task->saved.rip, task->first_instruction);
  task->saved.rax = 0;
  task->saved.orig_rax = -1;
  if (prepare(task)) {
    ptrace(PTRACE_SETREGS, task->id, 0, &task->saved);
  } else if (ptrace(PTRACE_GETREGS, task->id, 0, &task->saved) == 0) {  // else it has been killed meanwhile
    errno = ENOMEM;
    die(task->program);
  }
}
