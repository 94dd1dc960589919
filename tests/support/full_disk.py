"""A daemon whose state folder has no room left."""

import pytest


def start_on_full_disk(rig):
    """The state is saved once before the disk fills. Removing "filler" there makes room again."""
    rig.mount_tmpfs(rig.state_dir, "size=1m")
    rig.start_daemon()
    rig.cli("clear", expect=0)
    with pytest.raises(OSError, match="No space"):
        (rig.state_dir / "filler").write_bytes(bytes(2 << 20))
