"""All that knows the checkpoints of the paper's code and of Ultralytics."""
