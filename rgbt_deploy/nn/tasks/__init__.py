"""Each task's head, and how it is put on a family."""
