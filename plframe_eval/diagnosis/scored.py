"""Until drift has moved to `Request.steady`."""

import polars as pl

from plframe_eval.engine.request import Folder, Request


def one_draw(request: Request, folder: Folder | None) -> pl.LazyFrame:
    return request.steady().query
