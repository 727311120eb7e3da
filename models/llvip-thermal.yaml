# LLVIP, thermal alone, from COCO weights: what llvip-mcf starts from.
version: 1
base: flir-thermal
