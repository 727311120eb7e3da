# M3FD, visible alone, from COCO weights: what m3fd-mcf starts from.
version: 1
base: paper
model: rgb
