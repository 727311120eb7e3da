# The paper's best on aligned FLIR. Pass the result of flir-thermal as --weights.
version: 1
base: mcf-adam
main: ir
epochs: 100
mosaic: 1
stretch: 0
drop_sensor: 0
shift: 0
