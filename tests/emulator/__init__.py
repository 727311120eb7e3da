"""A CUDA driver that runs on the CPU, so that the tests marked `gpu` also run where there is no GPU.

The real cuda-bindings call it as libcuda. It runs the real kernel sources: CUDA C compiled for the host, and Triton in
its interpreter. It proves our logic and our side of each call. It says nothing of speed, of the compiled cubins, or of
how NVIDIA's driver differs from its documentation.
"""
