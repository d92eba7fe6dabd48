#include <cuda.h>
#include <nvrtc.h>

extern "C" int versions(int *driver, int *major, int *minor) {
  return cuDriverGetVersion(driver) || nvrtcVersion(major, minor);
}
