"""The Triton kernels of the native network.

Maps are NHWC. A map is often a slice of the channels of a wider buffer, so each has its own step between pixels
(`X_STEP`, `Y_STEP`). Every size is a compile-time constant. The grid's third axis is the image, so one compiled kernel
serves any batch.
"""
