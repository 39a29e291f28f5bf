"""Checks of derivatives against finite differences, and of custom ops under every transform."""

from functrans.testing._gradcheck import gradcheck, gradgradcheck
from functrans.testing._opcheck import opcheck

__all__ = ["gradcheck", "gradgradcheck", "opcheck"]
