"""Fetching public files, from the addresses and with the hashes in sources.csv."""

import os
from importlib.resources import files
from pathlib import Path

import pandas as pd

CACHE_VARIABLE = "UQMETHODS_DATA"


def source_of(name: str) -> tuple[str, str]:
    """A file's address and SHA-256."""
    with files(__package__).joinpath("sources.csv").open("rb") as file:
        row = pd.read_csv(file, index_col="file").loc[name]
    return row["url"], row["sha256"]


def fetch(name: str, source: tuple[str, str] | None = None) -> Path:
    """The path of a checked copy. It is downloaded if the cache lacks one."""
    # In a notebook, importing pooch warns about progress bars. Only a download should pay that.
    import pooch

    url, sha256 = source or source_of(name)
    folder = Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("uqmethods")).expanduser()
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", fname=name, path=folder))
    except (OSError, ValueError) as error:
        raise OSError(
            f"{folder} has no intact copy of {name}, and downloading it from {url} failed. Put the "
            f"file there, or set {CACHE_VARIABLE} to a folder that holds it. The cause: {error}"
        ) from error
