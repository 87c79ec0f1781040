"""Whether a query may be run twice. A steady query gives the same rows on every run.

A query is steady only if every step and function in its printed plan is on a list below. Whatever is unknown, such
as a Python callback or a step that a later Polars adds, costs a copy in memory and never a wrong result.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from threading import Lock

import polars as pl

from plframe_eval.inputs.frames import deferred

# Lines of a plan that only name files and columns.
_SOURCE = re.compile(r"DF \[.*COLUMNS$|(Parquet|Csv|Ipc|NDJson|Lines) SCAN \[.*\]$|simple π |hint\.sorted")
# Lines of a plan whose rows depend neither on chance nor on the order of their input.
_PLAIN_STEP = re.compile(
    r"\[|PROJECT |ESTIMATED ROWS|ROW_INDEX: |SLICE: |SELECT |WITH_COLUMNS:|FILTER |FROM$|CACHE\[|EXPLODE|UNNEST "
    r"|RECHUNK|PLAN \d+:|END |(UNION|AGGREGATE|SORT BY )\[maintain_order: true"
    r"|UNIQUE\[maintain_order: true.*BY None$"
)
# Lines whose rows are steady if the order of their input is.
_POSITIONAL_STEP = re.compile(
    r"SLICE\[|ROW INDEX |GATHER\[|HCONCAT|UNIQUE\[maintain_order: true, keep_strategy: (First|Last|None)\]"
)
# Lines that give the same rows each time, but in an order of their own.
_UNORDERED_STEP = re.compile(
    r"(INNER|LEFT|RIGHT|FULL|CROSS|SEMI|ANTI) JOIN|(LEFT|RIGHT) PLAN|UNION\[|AGGREGATE\[|SORT BY \[(?!slice)|UNPIVOT"
    r"|UNIQUE\[.*BY None$"
)

# Functions whose values depend neither on chance nor on the order of the rows.
_PLAIN_CALL = re.compile(
    r"""alias|cast|strict_cast|then|otherwise|over|filter|not|negate|abs|sign|pow|sqrt|cbrt|exp|log|log1p|floor|ceil
    |round|round_sig_figs|truncate|clip(_min|_max)?|(arc)?(sin|cos|tan)h?|arctan2|cot|degrees|radians
    |to_physical|reinterpret|hash|fill_null|coalesce|replace|replace_strict|cut|bin_intervals|repeat|repeat_by|as_struct|as_list|set_sorted
    |is_(not_)?(null|nan)|is_(finite|infinite|in|between|close|unique|duplicated)|drop_(nulls|nans)|explode
    |(any|all|sum|mean|min|max)(_horizontal|_ignore_nulls)?|nan_(min|max)|median|quantile|std|var
    |sql_\w+|len|count|null_count|n_unique|(str|dt|bin|cat|struct)\.\w+
    |(list|arr)\.(concat|eval|get|length|len|contains|sum|mean|min|max|arg_min|arg_max|to_struct|to_list|to_array)""",
    re.VERBOSE,
)
# Functions whose values are steady if the order of the rows is. The last stands for our own callbacks.
_POSITIONAL_CALL = re.compile(
    r"""first|last|slice|gather|get|gather_every|reverse|shift|shift_and_fill|diff|pct_change|int_range|implode|sort
    |cum_(sum|prod|min|max|count)|(rolling|ewm)_(sum|mean|min|max|std|var)(_by)?|fill_null_with_strategy|interpolate
    |is_(first|last)_distinct|arg_(min|max)|rle_id|str\.(join|concat_vertical)|plframe_eval""",
    re.VERBOSE,
)
# A call of a function in a printed expression, such as `.str.len_bytes(`.
_CALL = re.compile(r'\.((?:(?:str|dt|bin|cat|struct|list|arr)\.)?[^\W\d][^."()\n]*)\(')
# Column names are removed before calls are sought. Polars prints them unescaped, so one with a quote in it is left in.
# At worst it is then taken for an unknown call.
_SIMPLE_NAME = re.compile(r'(?:(?<=col\()|(?<=alias\())"\w[^"\n]*"(?=\))')
# The first input of our own callbacks, by which a printed plan tells them from a user's.
_MARK = "plframe_eval"
# How SQL's random() prints. The seed of the hash, which is not shown, is drawn for each run.
_SQL_RANDOM = ".int_range([len()]).hash("
# A plan that only picks and renames the columns of a frame in memory.
_PICKED = r'col\("[^"\n]*"\)(\.alias\("[^"\n]*"\))*'
_OF_A_FRAME = re.compile(rf"( *SELECT \[{_PICKED}(, {_PICKED})*\]\n)* *DF \[.*COLUMNS")
_TIMESTAMP = re.compile(r"\d\d:\d\d:\d\d")


def is_steady(query: pl.LazyFrame, *, ordered: bool = True) -> bool:
    """Whether every run is known to give the same rows: in the same order, or without `ordered` in any."""
    plan = query.explain(optimized=False)
    # SQL is translated anew for each run, so its now() is another constant each time.
    if _TIMESTAMP.search(plan) and plan != query.explain(optimized=False):
        return False
    steps = _other_steps(plan)
    calls = [call for call in _calls(query) if _POSITIONAL_CALL.fullmatch(call) or not _PLAIN_CALL.fullmatch(call)]
    if all(map(_POSITIONAL_STEP.match, steps)) and all(map(_POSITIONAL_CALL.fullmatch, calls)):
        return True
    return not ordered and not calls and all(map(_UNORDERED_STEP.match, steps))


def is_in_memory(query: pl.LazyFrame) -> bool:
    """Whether it is known to give columns that are in memory already, so that collecting it costs nothing."""
    return _OF_A_FRAME.fullmatch(query.explain(optimized=False)) is not None


def loses_order(query: pl.LazyFrame) -> bool:
    """Whether a step is known to keep no order, so that two runs which agree say nothing of a third."""
    return any(map(_UNORDERED_STEP.match, _other_steps(query.explain(optimized=False))))


def steadied(query: pl.LazyFrame) -> pl.LazyFrame:
    """The query if it is steady, and else the rows of one run, made now. Select the columns that you need first."""
    return query if is_steady(query) else query.collect().lazy()


def steadied_lazily(query: pl.LazyFrame, *, ordered: bool = True) -> pl.LazyFrame:
    """As `steadied`, but the one run waits until the result is first collected. `ordered` is as in `is_steady`."""
    if is_steady(query, ordered=ordered):
        return query
    lock = Lock()
    run = cache(lambda: query.collect())

    def rows() -> pl.DataFrame:
        with lock:
            return run()

    return deferred(rows, query.collect_schema())


def steady_map(
    inputs: Sequence[pl.Expr],
    function: Callable[[Sequence[pl.Series]], pl.Series],
    dtype: pl.DataType | pl.DataTypeExpr,
    *,
    elementwise: bool,
) -> pl.Expr:
    """`pl.map_batches` for a function of ours that leaves nothing to chance. It keeps a query steady."""
    # All callbacks print alike, so ours take a first input that shows in the plan.
    return pl.map_batches([pl.lit(_MARK), *inputs], partial(_unmarked, function), dtype, is_elementwise=elementwise)


def _unmarked(function: Callable[[Sequence[pl.Series]], pl.Series], inputs: Sequence[pl.Series]) -> pl.Series:
    """`function` of the inputs after the mark. Pickled expressions name this function."""
    return function(inputs[1:])


def _other_steps(plan: str) -> list[str]:
    """The lines of the plan, as it was written, that are not plain steps."""
    return [line for line in _lines(plan) if not _PLAIN_STEP.match(line)]


def _calls(query: pl.LazyFrame) -> list[str]:
    """The functions that the query calls, but for those on columns that it drops."""
    plan = query.explain(optimizations=pl.QueryOptFlags.none(projection_pushdown=True))
    plan = plan.replace(".(", ".python_udf(")  # A callback loses its name in a plan that was stored and read back.
    plan = _SIMPLE_NAME.sub("", plan).replace(f'"{_MARK}".python_udf(', f".{_MARK}(").replace(_SQL_RANDOM, ".random(")
    return [call for line in _lines(plan) for call in _CALL.findall(line)]


def _lines(plan: str) -> list[str]:
    """The lines of a printed plan, without those that only name files and columns."""
    return [line for line in map(str.strip, plan.split("\n")) if line and not _SOURCE.match(line)]
