"""Every annotation can be evaluated, as `help()` and `inspect.signature` do."""

import annotationlib
import importlib
import inspect
import pkgutil

import multipen
import r_compat

MODULE_NAMES = [
    module.name
    for package in (multipen, r_compat)
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
]


def test_every_annotation_evaluates():
    annotation_count = 0
    for name in MODULE_NAMES:
        for value in vars(importlib.import_module(name)).values():
            if getattr(value, "__module__", None) != name:
                continue
            attributes = vars(value).values() if inspect.isclass(value) else ()
            for attribute in (value, *attributes):
                function = getattr(attribute, "fget", None) or getattr(
                    attribute, "__func__", attribute
                )
                if inspect.isfunction(function) or inspect.isclass(function):
                    annotation_count += len(annotationlib.get_annotations(function))
    assert annotation_count > 1000
