"""From recordings and a detector to a dataset with draft labels."""
