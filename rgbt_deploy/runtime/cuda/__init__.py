"""A thin layer over the CUDA driver and NVRTC."""
