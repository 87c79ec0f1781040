"""The temporary Parquet file that holds the columns of text files, so that those are parsed once."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import polars as pl
import pyarrow as pa
import pyarrow.parquet

from plframe_eval.errors import InputError, show


@contextmanager
def copied(batches: Iterable[pl.DataFrame], width: int, folder: str | None) -> Iterator[pl.LazyFrame]:
    """A scan of the batches, whose columns are text and named by position.

    The file has no name, so even a killed process leaves nothing.
    """
    folder = tempfile.gettempdir() if folder is None else folder
    schema = pa.schema((str(at), pa.large_string()) for at in range(width))
    with ExitStack() as stack:
        try:
            file = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            with pyarrow.parquet.ParquetWriter(file, schema) as writer:
                for batch in batches:
                    writer.write_table(batch.to_arrow().cast(schema))
            file.flush()
        except OSError as error:
            with suppress(OSError):  # Closing tries the failed write again.
                stack.close()
            raise InputError(
                f"cannot write a temporary copy of the text in the folder {show(folder)}: {error.strerror or error}. "
                "Pass another --spill-dir, or see that this one exists and has room."
            ) from None
        # Given the open file itself, Polars would map all of it into memory. Only Windows gives it a name.
        yield pl.scan_parquet(f"/dev/fd/{file.name}" if isinstance(file.name, int) else file.name, glob=False)
