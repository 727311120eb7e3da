"""Running models: RGBTEngine, its CPU and GPU pipelines, and the backends. Needs no torch."""
