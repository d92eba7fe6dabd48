// The addresses that a build binds and connects to. It gets a loopback address of its own, and no route to any other.

#include "pathmap.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

union address {
  sa_family_t family;
  struct sockaddr_in internet;
  struct sockaddr_un file;
  char room[sizeof(struct sockaddr_storage)];
};

// Every build's proxy has the same port. A process id has 22 bits, and all of 127.0.0.0/8 is this machine.
static in_addr_t own_loopback(void) { return htonl(0x7f800000 | getpid()); }

static int move_to_own_loopback(struct sockaddr_in *address) {
  in_addr_t host = ntohl(address->sin_addr.s_addr);
  if (host != INADDR_ANY && host >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET) return -ENETUNREACH;
  address->sin_addr.s_addr = own_loopback();
  return 0;
}

// The host's path may be too long for an address, so it goes by a descriptor of its folder, which stays open.
static int move_to_host(struct task *task, struct sockaddr_un *address, bool binds) {
  struct path path;
  int error = resolve(task->id, AT_FDCWD, address->sun_path, !binds, &path);
  if (error) return error;
  if (!binds && !path.exists) return -ENOENT;
  if (binds && path.mount->is_read_only) return -EROFS;
  char *name = strrchr(path.host, '/');
  *name++ = '\0';
  int folder = open(path.host, O_PATH);
  if (folder < 0) return -errno;
  size_t length = snprintf(address->sun_path, sizeof address->sun_path, "/proc/%d/fd/%d/%s", getpid(), folder, name);
  return length < sizeof address->sun_path ? 0 : -ENAMETOOLONG;
}

long translate_address(struct task *task, struct user_regs_struct *registers) {
  union address address = {.room = {0}};
  socklen_t size = registers->rdx;
  if (size > sizeof address.file) size = sizeof address.file;
  if (!peek(task, registers->rsi, &address, size)) return -EFAULT;

  int error;
  if (address.family == AF_INET6) {
    return -EADDRNOTAVAIL;  // it has but one loopback address
  } else if (address.family == AF_INET) {
    error = move_to_own_loopback(&address.internet);
    registers->rdx = sizeof address.internet;
  } else if (address.family == AF_UNIX && address.file.sun_path[0]) {
    error = move_to_host(task, &address.file, registers->orig_rax == SYS_bind);
    registers->rdx = sizeof address.file;
  } else {
    return AS_IT_IS;
  }
  if (error) return error;
  registers->rsi = lend(task, 0, &address, sizeof address);
  return CHANGED;
}
