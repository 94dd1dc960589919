/* linux/kfd_ioctl.h includes this, and Debian has it only as libdrm's. */
#include <libdrm/drm.h>
