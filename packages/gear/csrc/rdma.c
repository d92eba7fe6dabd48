/* Lists RDMA devices through the host's libibverbs. Loaded by ctypes; needs neither CUDA nor PyTorch. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdint.h>

typedef void (*on_device_fn)(const char *name, const void *guid, int open_error);
typedef void (*on_port_fn)(int number, const char *state, int ethernet, int mtu);

static int report_ports(struct ibv_context *context, on_port_fn on_port) {
  struct ibv_device_attr device;
  int error = ibv_query_device(context, &device);
  for (int number = 1; !error && number <= device.phys_port_cnt; ++number) {
    struct ibv_port_attr port;
    error = ibv_query_port(context, (uint8_t)number, &port);
    if (!error) {
      on_port(number, ibv_port_state_str(port.state), port.link_layer == IBV_LINK_LAYER_ETHERNET,
              128 << port.active_mtu);
    }
  }
  return error;
}

/* For each device, reports its ports and then the device, with the errno that kept it from being read, or 0.
   Returns 0, or the errno that kept the devices from being listed. */
int gear_list_rdma(on_device_fn on_device, on_port_fn on_port) {
  int count = 0;
  struct ibv_device **devices = ibv_get_device_list(&count);
  if (!devices) return errno;
  for (int i = 0; i < count; ++i) {
    const __be64 guid = ibv_get_device_guid(devices[i]);
    struct ibv_context *context = ibv_open_device(devices[i]);
    const int error = context ? report_ports(context, on_port) : errno;
    if (context) ibv_close_device(context);
    on_device(ibv_get_device_name(devices[i]), &guid, error);
  }
  ibv_free_device_list(devices);
  return 0;
}
