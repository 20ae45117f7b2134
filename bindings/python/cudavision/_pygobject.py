"""Finds the C objects behind PyGObject's, without needing that package."""

import sys


def address_of(wrapper: object, class_name: str) -> int:
    """Of an instance of that class of Gst."""
    gst = sys.modules.get("gi.repository.Gst")
    if gst is None or not isinstance(wrapper, getattr(gst, class_name)):
        raise TypeError(f"Expected a Gst.{class_name}, not {type(wrapper).__name__}")
    # PyGObject's own base classes hash an object as its address.
    base = next(
        it for it in reversed(type(wrapper).__mro__) if it is not object and "__hash__" in vars(it)
    )
    address: int = vars(base)["__hash__"](wrapper)
    if not address:
        raise TypeError(f"The Gst.{class_name} is not initialised")
    return address
