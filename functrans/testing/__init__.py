"""Checks of derivatives against finite differences."""

from functrans.testing._gradcheck import gradcheck, gradgradcheck

__all__ = ["gradcheck", "gradgradcheck"]
