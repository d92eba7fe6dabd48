#include <c10/util/Exception.h>
#include <infiniband/verbs.h>

extern "C" const char *port_state_name(int state) {
  TORCH_CHECK(state >= 0, "no port state ", state);
  return ibv_port_state_str(static_cast<ibv_port_state>(state));
}
