import openpyxl
import pandas as pd
import pytest

from uqmethods import read_runs


@pytest.fixture
def read(tmp_path):
    """Reads text, bytes, a data frame as CSV, or a workbook given as rows by sheet."""

    def read(content, target="cl", **options):
        path = tmp_path / "essais été.csv"
        if isinstance(content, pd.DataFrame):
            content.to_csv(path, index=False)
            return read_runs(path, target, **options)
        if isinstance(content, dict):
            path, book = path.with_suffix(".xlsx"), openpyxl.Workbook()
            for name, rows in content.items():
                sheet = book.create_sheet(name)
                for row in rows:
                    sheet.append(row)
            book.save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_runs(path, target, **{"group": "section"} | options)

    return read
