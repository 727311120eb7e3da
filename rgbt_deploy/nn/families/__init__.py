"""Detector families by name."""

from rgbt_deploy.nn.families.yolo11 import YOLO11
from rgbt_deploy.nn.family import Family

FAMILIES: dict[str, type[Family]] = {
    "yolo11": YOLO11,
}
