// Mounts, and following a guest path through its links. The kernel cannot, as a link's target is a guest path too.

#include "pathmap.h"

enum { MOST_LINKS = 40 };  // as in the kernel

static struct mount *mounts;
static size_t mount_count;

void add_mount(const char *place, const char *source, bool is_read_only) {
  mounts = reallocarray(mounts, mount_count + 1, sizeof *mounts);
  if (!mounts) die("reallocarray");
  mounts[mount_count++] = (struct mount){place, source, is_read_only};
}

// What follows `folder` in `path`; NULL if the path is neither that folder nor in it.
static const char *below(const char *folder, const char *path) {
  size_t length = strlen(folder);
  if (strncmp(folder, path, length) || (path[length] && path[length] != '/')) return NULL;
  return path + length;
}

static int join(char path[PATH_MAX], const char *start, const char *end) {
  if (strlen(start) + strlen(end) >= PATH_MAX) return -ENAMETOOLONG;
  strcpy(stpcpy(path, start), end);
  return 0;
}

static int to_host(struct path *path) {
  const char *shortest = path->guest;
  path->mount = &mounts[0];
  for (size_t i = 1; i < mount_count; i++) {
    const char *rest = below(mounts[i].place, path->guest);
    if (rest && rest > shortest) {
      shortest = rest;
      path->mount = &mounts[i];
    }
  }
  return join(path->host, path->mount->source, shortest);
}

// What no mount holds keeps its name, which then means a file of the guest's.
static int to_guest(const char *host, char guest[PATH_MAX]) {
  const char *shortest = host;
  const char *place = "";
  for (size_t i = 0; i < mount_count; i++) {
    const char *rest = below(mounts[i].source, host);
    if (rest && rest > shortest) {
      shortest = rest;
      place = mounts[i].place;
    }
  }
  return join(guest, place, *place || *shortest ? shortest : "/");
}

// The process that a path in /proc is about, or else 0.
static pid_t process_of(const struct path *path) {
  const char *rest = below("/proc", path->guest);
  return rest && *rest ? atoi(rest + 1) : 0;
}

static int read_host_link(const char *host, char target[PATH_MAX]) {
  ssize_t length = readlink(host, target, PATH_MAX - 1);
  if (length < 0) return -errno;
  target[length] = '\0';
  return 0;
}

// One of the kernel's own links in /proc, which name the host's paths.
static int read_kernel_link(const char *host, char target[PATH_MAX]) {
  char on_host[PATH_MAX];
  int error = read_host_link(host, on_host);
  return error ? error : to_guest(on_host, target);
}

int read_link(pid_t task, const struct path *path, char target[PATH_MAX]) {
  if (!strcmp(path->guest, "/proc/self") || !strcmp(path->guest, "/proc/thread-self")) {
    sprintf(target, "%d", task);
    return 0;
  }
  return process_of(path) ? read_kernel_link(path->host, target) : read_host_link(path->host, target);
}

// `folder` is one of the task's descriptors, or AT_FDCWD.
int name_folder(pid_t task, int folder, char guest[PATH_MAX]) {
  char link[48];
  if (folder == AT_FDCWD) {
    sprintf(link, "/proc/%d/cwd", task);
  } else {
    sprintf(link, "/proc/%d/fd/%d", task, folder);
  }
  if (read_kernel_link(link, guest)) return -EBADF;
  return guest[0] == '/' ? 0 : -ENOTDIR;
}

static void go_up(char *guest) {
  char *slash = strrchr(guest, '/');
  if (slash) *slash = '\0';
}

// Adds a name to the path, and gives the type of what it then leads to. The machine's other processes are hidden.
static int go_down(struct path *path, const char *name, size_t length, mode_t *type) {
  size_t end = strlen(path->guest);
  if (end + length + 2 > PATH_MAX) return -ENAMETOOLONG;
  path->guest[end] = '/';
  *(char *)mempcpy(path->guest + end + 1, name, length) = '\0';
  int error = to_host(path);
  if (error) return error;

  pid_t process = process_of(path);
  if (process && process != getpid() && !find_task(process)) return -ENOENT;
  struct stat status;
  if (lstat(path->host, &status)) return -errno;
  *type = status.st_mode;
  return 0;
}

// Puts the target of the link that `path` is at before what is left to follow.
static int follow(pid_t task, struct path *path, const char *left, char pending[PATH_MAX]) {
  char target[PATH_MAX];
  char after[PATH_MAX];
  strcpy(after, left);
  int error = read_link(task, path, target);
  if (error) return error;
  go_up(path->guest);
  if (target[0] == '/') path->guest[0] = '\0';
  return join(pending, target, after);
}

// `text` starts from `folder`, unless it is absolute. `follows_link` says what is done with a link at its very end.
int resolve(pid_t task, int folder, const char *text, bool follows_link, struct path *path) {
  path->guest[0] = '\0';
  path->exists = true;
  int error = text[0] == '/' ? 0 : name_folder(task, folder, path->guest);
  if (!strcmp(path->guest, "/")) path->guest[0] = '\0';

  char pending[PATH_MAX];
  const char *left = strcpy(pending, text);
  const char *ending = "";  // the kernel treats "a/" and "a/." otherwise than "a"
  for (int links = 0; !error && *(left += strspn(left, "/"));) {
    const char *name = left;
    size_t length = strcspn(name, "/");
    left += length;
    bool is_last = !left[strspn(left, "/")];
    if (length <= 2 && strspn(name, ".") == length) {
      if (length == 2) go_up(path->guest);
      ending = "/.";
      continue;
    }
    ending = *left ? "/" : "";

    mode_t type = 0;
    error = go_down(path, name, length, &type);
    bool is_left_to_kernel = is_last && (!follows_link || process_of(path));  // such a link may lead to a pipe
    if (error == -ENOENT && is_last) {
      path->exists = false;
      error = 0;
    } else if (!error && S_ISLNK(type) && !is_left_to_kernel) {
      error = ++links > MOST_LINKS ? -ELOOP : follow(task, path, left, pending);
      left = pending;
    } else if (!error && !S_ISDIR(type) && !is_last) {
      error = -ENOTDIR;
    }
  }
  if (!error) error = to_host(path);
  if (error) return error;
  return join(path->host, strcpy(pending, path->host), ending);
}
