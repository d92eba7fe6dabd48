// The system calls that name a path or the machine: which they are, and what becomes of each.

#include "pathmap.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/utsname.h>

// Later calls do not exist for a build, as they could name paths. C libraries then use the earlier ones.
#define LAST_CALL SYS_statx

enum {
  NAMES = 1,    // every path has this
  FOLLOWS = 2,  // a link at its end
  WRITES = 4,
  CREATES = 8,
  AT = 16,       // the argument before it is the folder that it starts from
  TOGGLED = 32,  // the call's flags may reverse FOLLOWS
  OPENS = 64,    // the call's flags are those of open, and give its other rules
};
enum { READS = NAMES | FOLLOWS, CHANGES = READS | WRITES, MAKES = NAMES | CREATES, UNMAKES = NAMES | WRITES };

// For each call, the rules of those of its arguments that are paths, and which one has its flags.
static const struct call {
  int number;
  int rules[4];
  int flags;
} calls[] = {
    {SYS_openat, {0, NAMES | OPENS | AT}, 2},
    {SYS_open, {NAMES | OPENS}, 1},
    {SYS_creat, {CHANGES | CREATES}},
    {SYS_stat, {READS}},
    {SYS_lstat, {NAMES}},
    {SYS_newfstatat, {0, READS | AT | TOGGLED}, 3},
    {SYS_statx, {0, READS | AT | TOGGLED}, 2},
    {SYS_statfs, {READS}},
    {SYS_access, {READS}},
    {SYS_faccessat, {0, READS | AT}},
    {SYS_chdir, {READS}},
    {SYS_inotify_add_watch, {0, READS}},
    {SYS_getxattr, {READS}},
    {SYS_lgetxattr, {NAMES}},
    {SYS_listxattr, {READS}},
    {SYS_llistxattr, {NAMES}},
    {SYS_setxattr, {CHANGES}},
    {SYS_lsetxattr, {NAMES | WRITES}},
    {SYS_removexattr, {CHANGES}},
    {SYS_lremovexattr, {NAMES | WRITES}},
    {SYS_truncate, {CHANGES}},
    {SYS_chmod, {CHANGES}},
    {SYS_fchmodat, {0, CHANGES | AT}},
    {SYS_chown, {CHANGES}},
    {SYS_lchown, {NAMES | WRITES}},
    {SYS_fchownat, {0, CHANGES | AT | TOGGLED}, 4},
    {SYS_utime, {CHANGES}},
    {SYS_utimes, {CHANGES}},
    {SYS_futimesat, {0, CHANGES | AT}},
    {SYS_utimensat, {0, CHANGES | AT | TOGGLED}, 3},
    {SYS_mkdir, {MAKES}},
    {SYS_mkdirat, {0, MAKES | AT}},
    {SYS_mknod, {MAKES}},
    {SYS_mknodat, {0, MAKES | AT}},
    {SYS_symlink, {0, MAKES}},
    {SYS_symlinkat, {0, 0, MAKES | AT}},
    {SYS_link, {NAMES, MAKES}},
    {SYS_linkat, {0, NAMES | AT | TOGGLED, 0, MAKES | AT}, 4},
    {SYS_unlink, {UNMAKES}},
    {SYS_unlinkat, {0, UNMAKES | AT}},
    {SYS_rmdir, {UNMAKES}},
    {SYS_rename, {UNMAKES, MAKES | WRITES}},
    {SYS_renameat, {0, UNMAKES | AT, 0, MAKES | WRITES | AT}},
    {SYS_renameat2, {0, UNMAKES | AT, 0, MAKES | WRITES | AT}},
};
static const int special_calls[] = {SYS_execve, SYS_readlink, SYS_readlinkat, SYS_getcwd, SYS_uname, SYS_bind, SYS_connect};

// The others that name a path, which no build needs. Some would change the machine if root made them.
static const int refused_calls[] = {
    SYS_execveat, SYS_mount,  SYS_umount2, SYS_chroot,   SYS_pivot_root,        SYS_swapon,
    SYS_swapoff,  SYS_uselib, SYS_acct,    SYS_quotactl, SYS_name_to_handle_at, SYS_fanotify_mark,
};

// ---- The filter ----

static struct sock_filter filter[BPF_MAXINSNS];
static unsigned short filter_length;

static void load(size_t field) { filter[filter_length++] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, field); }

static void answer(unsigned action) { filter[filter_length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, action); }

static void answer_if(unsigned comparison, unsigned value, bool outcome, unsigned action) {
  filter[filter_length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | comparison | BPF_K, value, !outcome, outcome);
  answer(action);
}

void install_filter(void) {
  unsigned absent = SECCOMP_RET_ERRNO | ENOSYS;
  load(offsetof(struct seccomp_data, arch));
  answer_if(BPF_JEQ, AUDIT_ARCH_X86_64, false, absent);
  load(offsetof(struct seccomp_data, nr));
  answer_if(BPF_JGT, LAST_CALL, true, absent);
  for (size_t i = 0; i < LENGTH(calls); i++) answer_if(BPF_JEQ, calls[i].number, true, SECCOMP_RET_TRACE);
  for (size_t i = 0; i < LENGTH(special_calls); i++) answer_if(BPF_JEQ, special_calls[i], true, SECCOMP_RET_TRACE);
  for (size_t i = 0; i < LENGTH(refused_calls); i++) answer_if(BPF_JEQ, refused_calls[i], true, absent);
  answer(SECCOMP_RET_ALLOW);

  struct sock_fprog program = {filter_length, filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) die("seccomp");
}

// ---- Calls that the kernel makes, with the host's paths ----

static unsigned long long *argument(struct user_regs_struct *registers, int index) {
  unsigned long long *in_order[] = {&registers->rdi, &registers->rsi, &registers->rdx, &registers->r10, &registers->r8};
  return in_order[index];
}

static int rules_of_open(int flags) {
  bool must_be_new = (flags & O_CREAT) && (flags & O_EXCL);
  int rules = NAMES;
  if (!(flags & O_NOFOLLOW) && !must_be_new) rules |= FOLLOWS;
  if ((flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC)) rules |= WRITES;
  if (flags & O_CREAT) rules |= CREATES;
  return rules;
}

static int rules_for(int rules, int flags, const char *text) {
  if (rules & OPENS) rules = rules_of_open(flags);
  if ((rules & TOGGLED) && (flags & (AT_SYMLINK_NOFOLLOW | AT_SYMLINK_FOLLOW))) rules ^= FOLLOWS;
  if (text[strlen(text) - 1] == '/' && !(rules & (WRITES | CREATES))) rules |= FOLLOWS;
  return rules;
}

static int check(int rules, const struct path *path) {
  if (!path->exists && !(rules & CREATES)) return -ENOENT;  // most of a compiler's calls end here
  if (path->mount->is_read_only && ((rules & WRITES) || !path->exists)) return -EROFS;
  return 0;
}

static long translate_paths(const struct call *call, struct task *task, struct user_regs_struct *registers) {
  int flags = *argument(registers, call->flags);
  const struct mount *earlier = NULL;
  for (int i = 0; i < (int)LENGTH(call->rules); i++) {
    unsigned long long *address = argument(registers, i);
    if (!call->rules[i] || !*address) continue;
    char text[PATH_MAX];
    int error = peek_path(task, *address, text);
    if (error) return error;
    if (!text[0]) continue;  // the call is about the descriptor itself

    int folder = call->rules[i] & AT ? (int)*argument(registers, i - 1) : AT_FDCWD;
    int rules = rules_for(call->rules[i], flags, text);
    struct path path;
    error = resolve(task->id, folder, text, rules & FOLLOWS, &path);
    if (!error) error = check(rules, &path);
    if (error) return error;
    if (earlier && earlier != path.mount) return -EXDEV;
    *address = lend(task, earlier ? 1 : 0, path.host, strlen(path.host) + 1);
    earlier = path.mount;
  }
  return earlier ? CHANGED : AS_IT_IS;
}

// ---- Calls that pathmap answers ----

static long answer_readlink(struct task *task, struct user_regs_struct *registers, int folder, int first) {
  char text[PATH_MAX];
  char target[PATH_MAX];
  struct path path;
  int error = peek_path(task, *argument(registers, first), text);
  if (error) return error;
  if (!text[0]) return AS_IT_IS;
  error = resolve(task->id, folder, text, rules_for(NAMES, 0, text) & FOLLOWS, &path);
  if (!error) error = read_link(task->id, &path, target);
  if (error) return error;
  size_t length = strnlen(target, *argument(registers, first + 2));
  return poke(task, *argument(registers, first + 1), target, length) ? (long)length : -EFAULT;
}

static long answer_getcwd(struct task *task, unsigned long address, size_t room) {
  char folder[PATH_MAX];
  struct path path;
  if (name_folder(task->id, AT_FDCWD, folder) || resolve(task->id, AT_FDCWD, ".", false, &path)) return -ENOENT;
  struct stat status;
  if (stat(path.host, &status)) return -ENOENT;  // it has been deleted
  size_t size = strlen(folder) + 1;
  if (size > room) return -ERANGE;
  return poke(task, address, folder, size) ? (long)size : -EFAULT;
}

static long answer_uname(struct task *task, unsigned long address) {
  struct utsname names;
  uname(&names);
  strncpy(names.nodename, "gpukiln", sizeof names.nodename);
  return poke(task, address, &names, sizeof names) ? 0 : -EFAULT;
}

long translate_call(struct task *task, struct user_regs_struct *registers) {
  switch (registers->orig_rax) {
    case SYS_execve:
      return translate_execve(task, registers);
    case SYS_readlink:
      return answer_readlink(task, registers, AT_FDCWD, 0);
    case SYS_readlinkat:
      return answer_readlink(task, registers, registers->rdi, 1);
    case SYS_getcwd:
      return answer_getcwd(task, registers->rdi, registers->rsi);
    case SYS_uname:
      return answer_uname(task, registers->rdi);
    case SYS_bind:
    case SYS_connect:
      return translate_address(task, registers);
  }
  for (size_t i = 0; i < LENGTH(calls); i++) {
    if (calls[i].number == (int)registers->orig_rax) return translate_paths(&calls[i], task, registers);
  }
  return -ENOSYS;
}
