// Starting the command, and attending to its processes until it ends. None outlives it, or this program.
//
// usage: pathmap ROOT LOADER FOLDER [--read-only|--writable PLACE SOURCE]... -- COMMAND...

#include "pathmap.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { CANNOT_RUN = 126, NOT_FOUND = 127, AFTER_SIGNAL = 128 };  // the exit statuses that a shell gives
enum { END_OF_CALL = SIGTRAP | 0x80 };

static _Noreturn void become(const char *folder, char **command) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
  if (!isatty(STDIN_FILENO)) setsid();  // a script's "kill 0" must reach only the build
  umask(022);
  install_filter();
  if (chdir(folder)) die(folder);
  execvp(command[0], command);
  int status = errno == ENOENT ? NOT_FOUND : CANNOT_RUN;
  perror(command[0]);
  _exit(status);
}

static pid_t start(const char *folder, char **command) {
  int options = PTRACE_O_EXITKILL | PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC |
                PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
  if (mmap((void *)AREA, AREA_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) die("mmap");
  int go[2];
  if (pipe2(go, O_CLOEXEC)) die("pipe");
  pid_t child = fork();
  if (child < 0) die("fork");
  if (!child) {
    close(go[1]);
    char word;
    if (read(go[0], &word, 1) != 1) _exit(CANNOT_RUN);
    become(folder, command);
  }
  if (ptrace(PTRACE_SEIZE, child, 0, options)) die("ptrace");
  if (write(go[1], "", 1) != 1) die("pipe");
  return child;
}

// Returns how the task is to go on.
static int begin_call(struct task *task) {
  if (ptrace(PTRACE_GETREGS, task->id, 0, &task->saved)) return PTRACE_CONT;  // it has been killed
  struct user_regs_struct registers = task->saved;
  long result = translate_call(task, &registers);
  if (result == AS_IT_IS) return PTRACE_CONT;
  if (result != CHANGED) {
    registers = task->saved;
    registers.orig_rax = -1;  // no call at all
    registers.rax = result;
  }
  ptrace(PTRACE_SETREGS, task->id, 0, &registers);
  return result == CHANGED ? PTRACE_SYSCALL : PTRACE_CONT;
}

// A program counts on its registers to be as it left them, and so does the kernel when it repeats a call.
static void end_call(struct task *task) {
  task->saved.rax = ptrace(PTRACE_PEEKUSER, task->id, offsetof(struct user_regs_struct, rax), 0);
  ptrace(PTRACE_SETREGS, task->id, 0, &task->saved);
}

// Whichever thread calls execve, it goes on with its process's id.
static struct task *after_execve(struct task *leader) {
  unsigned long former_id = leader->id;
  ptrace(PTRACE_GETEVENTMSG, leader->id, 0, &former_id);
  struct task *caller = find_task(former_id);
  if (caller != leader) {
    caller->id = leader->id;
    remove_task(leader);
  }
  open_memory(caller);
  return caller;
}

static void attend(struct task *task, int status) {
  pid_t id = task->id;
  int event = status >> 16;
  int stop = WSTOPSIG(status);
  int request = PTRACE_CONT;
  long delivered = 0;
  if (event == PTRACE_EVENT_SECCOMP) {
    request = begin_call(task);
  } else if (event == PTRACE_EVENT_EXEC) {
    map_area(after_execve(task));
  } else if (event == PTRACE_EVENT_STOP && stop != SIGTRAP) {
    request = PTRACE_LISTEN;  // it stays stopped until it gets SIGCONT
  } else if (stop == END_OF_CALL) {
    end_call(task);
  } else if (!event && stop == SIGTRAP && task->is_mapping_area) {
    start_program(task);
  } else if (!event) {
    delivered = stop;
  }
  ptrace(request, id, 0, delivered);
}

static int attend_all(pid_t first) {
  int result = -1;
  int status;
  for (pid_t id; (id = waitpid(-1, &status, __WALL)) > 0;) {
    struct task *task = find_task(id);
    if (WIFSTOPPED(status) && result >= 0) {
      kill(id, SIGKILL);
    } else if (WIFSTOPPED(status)) {
      attend(task ? task : add_task(id), status);
    } else if (task) {
      remove_task(task);
    }
    if (id == first && result < 0 && !WIFSTOPPED(status)) {
      result = WIFEXITED(status) ? WEXITSTATUS(status) : AFTER_SIGNAL + WTERMSIG(status);
      kill_tasks();
    }
  }
  return result;
}

int main(int count, char **words) {
  (void)count;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  add_mount("", words[1], false);
  read_loader(words[2]);
  const char *folder = words[3];
  for (words += 4; strcmp(*words, "--"); words += 3) add_mount(words[1], words[2], !strcmp(words[0], "--read-only"));

  pid_t first = start(folder, words + 1);
  signal(SIGINT, SIG_IGN);  // a terminal sends these to the command too
  signal(SIGQUIT, SIG_IGN);
  struct rlimit descriptors;  // each task takes one
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);
  return attend_all(first);
}
