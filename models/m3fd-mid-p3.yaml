# The paper's best on M3FD, from COCO weights.
version: 1
base: paper
model: mid-p3
