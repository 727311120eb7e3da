# MCF with SGD and a short warm-up. Pass a trained single-sensor model as --weights.
version: 1
base: mcf-sgd
warmup_epochs: 1
warmup_momentum: 0.1
warmup_bias_lr: 0.01
