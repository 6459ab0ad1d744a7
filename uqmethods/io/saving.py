"""Models in files that hold data and no code.

A file is a zip archive as skops writes it, with two changes. ``uqmethods.json`` gives the format
and the versions of other libraries. And our classes go by the names in ``contents``, so that moving
or renaming one breaks no file.
"""

import io
import json
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import torch
from sklearn import model_selection
from sklearn.gaussian_process import kernels

from uqmethods.gp import custom
from uqmethods.io import contents, format1
from uqmethods.io.writing import write_whole

FORMAT = 3
# What predicts a Surrogate of format 2. No other model needs it.
FORMAT_2 = "uqmethods.io.format2"
MANIFEST, SCHEMA, OURS = "uqmethods.json", "schema.json", "uqmethods"
# Harmless parts that skops leaves to its caller. Like any data that compiled code
# reads, a tree that was tampered with can crash the process when it predicts.
FOREIGN_PARTS = [
    "builtins.range",
    "functools.partial",  # The function inside it is checked like any other.
    "numpy.dtype",
    *(f"numpy.{kind}" for kind in ("number", "floating", "integer")),
    "scipy._lib.array_api_compat.numpy._aliases.asarray",
    "scipy.interpolate._bsplines.BSpline",
    "scipy.interpolate._bsplines._BSpline",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.feature_selection._univariate_selection.f_regression",
    "sklearn.metrics._regression.mean_absolute_error",
    "sklearn.metrics._regression.mean_squared_error",
    "sklearn.metrics._regression.r2_score",
    "sklearn.metrics._regression.root_mean_squared_error",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils.validation.check_array",
    "torch.device",
]
UNREADABLE = (
    BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    KeyError,
    TypeError,
    ValueError,
)
# What these hold does not depend on their version.
PORTABLE = (OURS, "builtins", "numpy", "torch", "sklearn.model_selection._split")


def save(model: Any, path: str | os.PathLike[str], *, trusted: Iterable[str] = ()) -> None:
    """Write a model to one file. An earlier file there is replaced whole, or not at all.

    Our estimators and scikit-learn's can be saved, one inside another. Any other type is refused,
    unless its full name is in ``trusted``, here and in :func:`load`.
    """
    write_whole({Path(path): to_bytes(model, trusted)})


def to_bytes(model: Any, trusted: Iterable[str] = ()) -> bytes:
    from skops import io as skops  # It imports all of scikit-learn, which takes a second.

    for kernel in (getattr(part, "kernel", None) for part in contents.our_parts(model)):
        if isinstance(kernel, torch.nn.Module) and (names := custom.unsaved_parts(kernel)):
            raise TypeError(
                f"A kernel with {', '.join(names)} cannot be saved without code. These can, with "
                f"no priors: {', '.join(custom.SAVED)}."
            )
    try:
        archive = skops.dumps(model)
    except (
        TypeError,
        AttributeError,
        RecursionError,
        skops.exceptions.UnsupportedTypeException,
    ) as error:
        raise TypeError(
            f"This {type(model).__name__} holds something that cannot be saved ({error}). "
            "If a parameter is a pandas object or a generator, make it a list."
        ) from error
    types = skops.get_untrusted_types(data=archive)
    classes = _classes(with_format_2=any(name.startswith(f"{FORMAT_2}.") for name in types))
    _check_types(types, classes, trusted, "save")
    members = _unzip(io.BytesIO(archive))
    schema, libraries = json.loads(members[SCHEMA]), {}
    saved_names = {(cls.__module__, cls.__name__): name for name, cls in classes.items()}
    for node in _nodes(schema):
        module = str(node["__module__"])
        if name := saved_names.get((module, str(node.get("__class__")))):
            node.update(__module__=OURS, __class__=name)
        elif not f"{module}.".startswith(tuple(f"{name}." for name in PORTABLE)):
            library = module.partition(".")[0]
            if library not in sys.stdlib_module_names and (found := _version_of(library)):
                libraries[library] = found
    manifest = {"format": FORMAT, "written_by": version(OURS), "libraries": libraries}
    members |= {SCHEMA: json.dumps(schema).encode(), MANIFEST: json.dumps(manifest).encode()}
    return _zip(members)


def load(
    path: str | os.PathLike[str], *, trusted: Iterable[str] = (), check_versions: bool = True
) -> Any:
    """Read a model that :func:`save` wrote. Only known types are built, so no code is run.

    Files of every earlier release open. One that lacks part of a model is refused here, by name.

    A model from another library is refused if that library's minor version has changed, since
    it might then predict wrongly. ``check_versions=False`` tries it all the same.
    """
    from skops import io as skops

    with open(path, "rb") as file:
        try:
            members = _unzip(file)
            manifest = json.loads(members.pop(MANIFEST))
            is_newer = manifest["format"] > FORMAT
            schema = {} if is_newer else json.loads(members[SCHEMA])
        except UNREADABLE as error:
            raise ValueError(f"{path} is damaged, or is not a file of uqmethods.save.") from error
    if is_newer:
        raise ValueError(
            f"{path} has format {manifest['format']}, and this release reads up to format "
            f"{FORMAT}. Upgrade uqmethods."
        )
    ours = [node for node in _nodes(schema) if node["__module__"] == OURS]
    is_of_format_2 = any(node.get("__class__") == "SurrogateState" for node in ours)
    classes = _classes(is_of_format_2)
    for node in ours:
        if cls := classes.get(node.get("__class__", "")):
            node.update(__module__=cls.__module__, __class__=cls.__name__)
    archive = _zip(members | {SCHEMA: json.dumps(schema).encode()}, compress=False)
    try:
        types, trusted = skops.get_untrusted_types(data=archive), list(trusted)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: {error.args[0]}.") from error
    _check_types(types, classes, trusted, "load")
    if check_versions:
        _check_versions(manifest["libraries"], trusted)
    model = skops.loads(archive, trusted=types)
    try:
        for part in contents.our_parts(model):
            if manifest["format"] == 1:
                format1.migrate(part)
            contents.complete(part)
            if is_of_format_2:
                import_module(FORMAT_2).warn_of_inferred_bounds(part)
    except (KeyError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}.") from error
    return model


def _classes(with_format_2: bool) -> dict[str, type]:
    return contents.CLASSES | (import_module(FORMAT_2).CLASSES if with_format_2 else {})


def _check_types(
    types: list[str], classes: dict[str, type], trusted: Iterable[str], action: str
) -> None:
    splitters = [n for n in model_selection.__all__ if n.endswith(("Fold", "Out", "Split"))]
    offered = [*vars(kernels).values(), *(getattr(model_selection, name) for name in splitters)]
    plain = [c for c in offered if isinstance(c, type) and c.__module__.startswith("sklearn.")]
    known = {f"{cls.__module__}.{cls.__name__}" for cls in [*classes.values(), *plain]}
    if unknown := sorted(set(types) - known - {*FOREIGN_PARTS, *trusted}):
        raise TypeError(
            f"Cannot {action} a model that holds {', '.join(unknown)}: building an unknown type "
            "could run its code. If you trust it, name it in trusted=[...] to save and to load."
        )


def _check_versions(libraries: dict[str, str], trusted: list[str]) -> None:
    # The file must not choose what is imported.
    allowed = {name.partition(".")[0] for name in ["sklearn", "scipy", *trusted]}
    for library in allowed & libraries.keys():
        then, now = str(libraries[library]), _version_of(library)
        if then.split(".")[:2] != now.split(".")[:2]:
            raise ValueError(
                f"This model holds parts from {library} {then}, but {now} is installed. Install "
                f"{then}, or pass check_versions=False and check the predictions."
            )


def _version_of(library: str) -> str:
    return str(getattr(import_module(library), "__version__", ""))


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    """Every entry of a skops schema that names a type."""
    if isinstance(tree, dict):
        if "__loader__" in tree and "__module__" in tree:
            yield tree
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else ():
        yield from _nodes(branch)


def _unzip(file: Any) -> dict[str, bytes]:
    with ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def _zip(members: dict[str, bytes], compress: bool = True) -> bytes:
    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=int(compress)) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()
