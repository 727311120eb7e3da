# The paper's method: SGD for 300 epochs, with no sensor dropped, shifted or stretched.
# It steps once in 64 pairs and this steps once in 16, so the weight decay is a quarter of its 0.0005.
version: 1
epochs: 300
batch: 16
imgsz: 640
optimizer: sgd
lr: 0.01
final_lr: 0.01
momentum: 0.937
weight_decay: 0.000125
warmup_epochs: 3
warmup_momentum: 0.8
warmup_bias_lr: 0.1
mosaic: 0.967
stretch: 0
drop_sensor: 0
shift: 0
