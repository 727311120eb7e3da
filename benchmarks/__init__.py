import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some of these import ONNX Runtime themselves
