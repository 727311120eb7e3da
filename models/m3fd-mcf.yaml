# The paper's MCF on M3FD. Pass the result of m3fd-visible as --weights.
version: 1
base: mcf-sgd
main: rgb
ir_channels: 3
epochs: 100
mosaic: 1
stretch: 0
drop_sensor: 0
shift: 0
