# The paper's best on LLVIP. Pass the result of llvip-thermal as --weights.
version: 1
base: flir-mcf
