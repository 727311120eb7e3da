"""Detector families by name. A family is one file here and one line below."""

from pkgutil import resolve_name

from rgbt_deploy.nn.family import Family

_CLASSES = {
    "yolo11": "yolo11:YOLO11",
    "yolo12": "yolo12:YOLO12",
    "yolo26": "yolo26:YOLO26",
    "yolov3": "yolov3:YOLOv3",
    "yolov3-tiny": "yolov3_tiny:YOLOv3Tiny",
    "yolov4": "yolov4:YOLOv4",
    "yolov4-tiny": "yolov4_tiny:YOLOv4Tiny",
    "yolov5": "yolov5:YOLOv5",
    "yolov6": "yolov6:YOLOv6",
    "yolov7": "yolov7:YOLOv7",
    "yolov7-tiny": "yolov7_tiny:YOLOv7Tiny",
    "yolov8": "yolov8:YOLOv8",
    "yolov9": "yolov9:YOLOv9",
    "yolov10": "yolov10:YOLOv10",
    "ppyoloe": "ppyoloe:PPYOLOE",
    "rtdetr": "rtdetr:RTDETR",
}
FAMILIES: dict[str, type[Family]] = {name: resolve_name(f"{__name__}.{place}") for name, place in _CLASSES.items()}
