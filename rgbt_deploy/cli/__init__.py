"""The commands. Each parses, calls and prints; heavy imports wait until a command runs."""
