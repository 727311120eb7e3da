# MCF with Adam. Pass a trained single-sensor model as --weights.
version: 1
model: mcf
optimizer: adam
lr: 0.001
momentum: 0.937
warmup_epochs: 1
warmup_bias_lr: 0.01
