"""Has the kernel send a uevent of ours, in the tests' own network namespace."""

import os
import socket
import struct

NETLINK_KOBJECT_UEVENT, NLMSG_MIN_TYPE, NLM_F_REQUEST = 15, 16, 1


def announce(action, path, subsystem):
    """In the form that kobject_uevent_env() gives it."""
    assert "TEST_ISOLATED" in os.environ, "the machine's own udev would hear it"
    message = (f"{action}@{path}\0ACTION={action}\0DEVPATH={path}\0SUBSYSTEM={subsystem}\0"
               .encode())
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_KOBJECT_UEVENT) as kernel:
        kernel.sendto(struct.pack("IHHII", 16 + len(message), NLMSG_MIN_TYPE, NLM_F_REQUEST, 0, 0)
                      + message, (0, 0))
