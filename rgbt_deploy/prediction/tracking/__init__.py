"""Following objects from pair to pair."""
