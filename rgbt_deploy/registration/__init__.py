"""Measuring how a rig's two cameras line up, with NumPy and OpenCV alone."""

from rgbt_deploy.registration.measure import register
from rgbt_deploy.registration.result import Registration, RegistrationError

__all__ = ["Registration", "RegistrationError", "register"]
