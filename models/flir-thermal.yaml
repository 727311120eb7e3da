# Aligned FLIR, thermal alone, from COCO weights: what flir-mcf starts from.
version: 1
base: paper
model: ir
ir_channels: 3
