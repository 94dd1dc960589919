"""As much of a hive of MI300X as the unmodified amdgpu driver and ROCr need. It runs no shader."""
