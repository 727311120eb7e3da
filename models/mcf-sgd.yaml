# MCF with SGD and the usual warm-up. Pass a trained single-sensor model as --weights.
version: 1
model: mcf
optimizer: sgd
lr: 0.01
momentum: 0.937
warmup_epochs: 3
warmup_momentum: 0.8
warmup_bias_lr: 0.1
