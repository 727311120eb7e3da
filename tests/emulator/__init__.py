"""A CUDA driver that runs on the CPU, so that the tests marked `gpu` also run where there is no GPU.

The real cuda-bindings call it as libcuda, and it runs the machine code of each cubin that it is given. It proves the
compiled kernels and our side of each call. It says nothing of speed, or of how NVIDIA's hardware and driver differ
from their documentation.
"""
