"""Measuring engines: latency, the machine and its sensors, and reports."""
